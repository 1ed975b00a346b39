#include "saving.h"

#include <memory>
#include <stdexcept>

#ifdef PRONOUNCE_HAS_IO

#include "runnel/io/checkpoint.h"
#include "runnel/io/save_model.h"
#include "runnel/io/saver.h"

namespace pronounce {
namespace {

namespace rn = runnel;

void check(const absl::Status& status) {
  if (!status.ok()) throw rn::Error(status);
}

template <class T>
T checked(absl::StatusOr<T> result) {
  check(result.status());
  return *std::move(result);
}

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
  check(rn::save_model(session, folder,
                       {{"serving_default", pronouncing}, {"alphabets", alphabets}},
                       {.extra_variables = session.graph().variables()}));
}

void resume(rn::Session& session, const Model& model, const std::string& folder) {
  const std::string prefix = folder + "/variables/variables";
  const rn::CheckpointReader saved = checked(rn::CheckpointReader::open(prefix));
  for (const rn::Variable& symbols : {model.letter_symbols, model.phoneme_symbols}) {
    if (checked(saved.read(symbols.name())) != checked(session.run(symbols))[0].tensor()) {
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
  check(status);
}

Speaker load(const std::string& folder, int threads) {
  struct Loaded {
    Loaded(const std::string& folder, int threads)
        : model(checked(rn::Model::load(folder))), session(model.graph(), {.threads = threads}) {}
    rn::Model model;
    rn::Session session;
  };
  const auto loaded = std::make_shared<Loaded>(folder, threads);
  check(loaded->model.initialize(loaded->session));

  const rn::Signature alphabets = checked(loaded->model.signature("alphabets"));
  const rn::Results symbols = checked(loaded->session.run(
      {entry(alphabets.outputs, "letters"), entry(alphabets.outputs, "phonemes")}));
  const rn::Signature signature = checked(loaded->model.signature());
  return {{alphabet_of(symbols[0]), alphabet_of(symbols[1]), {}},
          [loaded, signature](const rn::Tensor& letters) {
            const std::vector<rn::Feed> feeds = checked(signature.feeds({{"letters", letters}}));
            const rn::Value& phonemes = entry(signature.outputs, "phonemes");
            return checked(loaded->session.run(phonemes, feeds))[0].sparse();
          }};
}

}  // namespace pronounce

#else

namespace pronounce {
namespace {

[[noreturn]] void refuse() {
  throw std::runtime_error("this build cannot save or load models, as it lacks runnel::io");
}

}  // namespace

void save(runnel::Session& /*session*/, const Model& /*model*/, const std::string& /*folder*/) {
  refuse();
}

void resume(runnel::Session& /*session*/, const Model& /*model*/, const std::string& /*folder*/) {
  refuse();
}

Speaker load(const std::string& /*folder*/, int /*threads*/) { refuse(); }

}  // namespace pronounce

#endif
