#include "saving.h"

#include <memory>
#include <stdexcept>

#include "common/status.h"
#include "runnel/io/checkpoint.h"
#include "runnel/io/save_model.h"
#include "runnel/io/saver.h"

namespace pronounce {
namespace {

namespace rn = runnel;
using examples::or_throw;

const rn::Value& entry(const std::map<std::string, rn::Value>& values, const std::string& key) {
  if (!values.contains(key)) throw std::runtime_error("the saved model has no \"" + key + "\"");
  return values.at(key);
}

Alphabet alphabet_of(const rn::Data& symbols) {
  Alphabet alphabet;
  for (const std::string& symbol : symbols.values<std::string>()) alphabet.add(symbol);
  return alphabet;
}

}  // namespace

void save(rn::Session& session, const Model& model, const std::string& folder) {
  const rn::Signature pronouncing = {.inputs = {{"letters", model.letters}},
                                     .outputs = {{"phonemes", model.decoded}}};
  const rn::Signature alphabets = {
      .inputs = {},
      .outputs = {{"letters", model.letter_symbols}, {"phonemes", model.phoneme_symbols}}};
  or_throw(rn::save_model(session, folder,
                          {{"serving_default", pronouncing}, {"alphabets", alphabets}},
                          {.extra_variables = session.graph().variables()}));
}

void resume(rn::Session& session, const Model& model, const std::string& folder) {
  const std::string prefix = folder + "/variables/variables";
  const rn::CheckpointReader saved = or_throw(rn::CheckpointReader::open(prefix));
  for (const rn::Variable& symbols : {model.letter_symbols, model.phoneme_symbols}) {
    if (or_throw(saved.read(symbols.name())) != or_throw(session.run(symbols))[0].tensor()) {
      throw std::runtime_error(folder + " learned from another dictionary");
    }
  }
  rn::Graph& graph = model.letters.graph();
  if (saved.keys().size() != graph.variables().size()) {
    throw std::runtime_error(folder + " was trained with another number of --layers");
  }
  const absl::Status status = rn::Saver(graph).restore(session, prefix);
  if (absl::IsInvalidArgument(status)) {
    throw std::runtime_error(folder + " was trained with other --units. " +
                             std::string(status.message()));
  }
  or_throw(status);
}

Speaker load(const std::string& folder, int threads) {
  struct Loaded {
    Loaded(const std::string& folder, int threads)
        : model(or_throw(rn::Model::load(folder))), session(model.graph(), {.threads = threads}) {}
    rn::Model model;
    rn::Session session;
  };
  const auto loaded = std::make_shared<Loaded>(folder, threads);
  or_throw(loaded->model.initialize(loaded->session));

  const rn::Signature alphabets = or_throw(loaded->model.signature("alphabets"));
  const rn::Results symbols = or_throw(loaded->session.run(
      {entry(alphabets.outputs, "letters"), entry(alphabets.outputs, "phonemes")}));
  const rn::Signature signature = or_throw(loaded->model.signature());
  return {{alphabet_of(symbols[0]), alphabet_of(symbols[1]), {}},
          [loaded, signature](const rn::Tensor& letters) {
            const std::vector<rn::Feed> feeds = or_throw(signature.feeds({{"letters", letters}}));
            const rn::Value& phonemes = entry(signature.outputs, "phonemes");
            return or_throw(loaded->session.run(phonemes, feeds))[0].sparse();
          }};
}

}  // namespace pronounce
