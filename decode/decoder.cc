#include "runnel/decode/decoder.h"

#include "runnel/decode/word_search.h"
#include "runnel/platform/machine.h"
#include "runnel/platform/thread_pool.h"

namespace runnel::decoding {

using internal::Frames;
using internal::Labels;
using internal::WordSearch;

Decoder::Decoder(Alphabet alphabet, DecoderOptions options)
    : search_(std::make_unique<WordSearch>(std::move(alphabet), std::move(options))) {}
Decoder::Decoder(Decoder&& other) noexcept = default;
Decoder& Decoder::operator=(Decoder&& other) noexcept = default;
Decoder::~Decoder() = default;

void Decoder::add(const Tensor& logits) {
  const Frames frames(logits, Labels::of(search_->alphabet()));
  frames.require_one_item();
  if (search_->frame_count() == 0) frames.warn_of_probabilities(search_->options().on_warning);
  search_->add(frames, 0, frames.size());
}

Transcript Decoder::best() const { return search_->best(); }

const std::vector<Span>& Decoder::settled() const { return search_->settled(); }

std::vector<Span> Decoder::take_settled() { return std::exchange(search_->settled(), {}); }

std::vector<Transcript> Decoder::finish() {
  auto fresh = std::make_unique<WordSearch>(search_->alphabet(), search_->options());
  return std::exchange(search_, std::move(fresh))->finish();
}

std::vector<std::vector<Transcript>> decode(const Tensor& logits, const Alphabet& alphabet,
                                            const DecoderOptions& options,
                                            const BatchOptions& batch) {
  using runnel::internal::ThreadPool;
  const Frames frames(logits, Labels::of(alphabet));
  internal::require_within("threads", batch.threads, 0, 1024);
  if (!batch.lengths.empty() && std::ssize(batch.lengths) != frames.batch()) {
    fail("There are ", batch.lengths.size(), " lengths for a batch of ", frames.batch(), ".");
  }
  for (const int64_t length : batch.lengths) {
    if (length >= 0 && length <= frames.size()) continue;
    fail("A length is ", length, ", but the logits have ", frames.size(), " frames.");
  }
  frames.warn_of_probabilities(options.on_warning);

  std::vector<std::vector<Transcript>> results(frames.batch());
  if (results.empty()) return results;
  const int threads = batch.threads > 0 ? batch.threads : runnel::internal::available_cores();
  ThreadPool pool(static_cast<int>(std::min<int64_t>(threads, frames.batch())));
  pool.run(frames.batch(), [&](int64_t item) {
    WordSearch search(alphabet, options);
    search.add(frames, item, batch.lengths.empty() ? frames.size() : batch.lengths[item]);
    results[item] = search.finish();
  });
  return results;
}

}  // namespace runnel::decoding
