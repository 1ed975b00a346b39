runnel_layer(runnel
  alphabet.h
  decoder.h
  ngram_model.h
  scorer.h
)
