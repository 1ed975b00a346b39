#include "runnel/tools/json_parser.h"

#include <deque>
#include <nlohmann/json.hpp>

#include "runnel/core/error.h"

namespace runnel::tools {
namespace {

using Json = nlohmann::json;

// The library knows no bare NaN, so each such word becomes a null. `meanings` gets what every null
// in the result stands for, in order.
std::string with_nulls(std::string_view text, std::deque<Json>& meanings) {
  std::string plain;
  size_t copied = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '\0') fail("This is not JSON: byte ", i, " is zero.");  // It would end the parse.
    if (letter == '\\') ++i;
    if (letter == '"') in_string = !in_string;
    if (in_string) continue;
    if (letter == 'n' && text.substr(i).starts_with("null")) meanings.emplace_back();
    for (const auto& [word, number] : kNonFinite) {
      if (letter != word[0] || !text.substr(i).starts_with(word)) continue;
      plain.append(text.substr(copied, i - copied)).append("null");
      meanings.emplace_back(number);
      copied = i + word.size();
      i = copied - 1;
      break;
    }
  }
  return plain.append(text.substr(copied));
}

// Builds the value from the parser's events.
class Builder final : public nlohmann::json_sax<Json> {
 public:
  Builder(Json& root, std::deque<Json> nulls, int max_depth)
      : next_(&root), nulls_(std::move(nulls)), max_depth_(max_depth) {}

  bool null() override {
    add(std::move(nulls_.at(0)));
    nulls_.pop_front();
    return true;
  }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }  // Text has none.
  bool start_object(size_t /*size*/) override { return open(Json::object()); }
  bool start_array(size_t /*size*/) override { return open(Json::array()); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(std::string& name) override {
    if (open_.back()->contains(name)) fail("An object has the key ", describe(name), " twice.");
    next_ = &(*open_.back())[name];
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view message = error.what();
    fail("This is not JSON: ", message.substr(message.find("] ") + 2, 300));
  }

 private:
  bool add(Json value) {
    if (!open_.empty() && open_.back()->is_array()) next_ = &open_.back()->emplace_back();
    *next_ = std::move(value);
    return true;
  }

  bool open(Json container) {
    if (std::ssize(open_) == max_depth_) {
      fail("The lists and objects are nested more than ", max_depth_, " deep.");
    }
    add(std::move(container));
    open_.push_back(next_);
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  Json* next_;  // Where the next value goes, unless that is in a list.
  std::vector<Json*> open_;
  std::deque<Json> nulls_;
  int max_depth_;
};

}  // namespace

Json parse_json(std::string_view text, int max_depth) {
  std::deque<Json> nulls;
  const std::string plain = with_nulls(text, nulls);
  Json root;
  Builder builder(root, std::move(nulls), max_depth);
  Json::sax_parse(plain, &builder);
  return root;
}

std::string describe(const Json& value) {
  if (value.is_structured()) return value.is_array() ? "a list" : "an object";
  if (value.is_number_float() && !std::isfinite(value.get<double>())) {
    return std::string(word_for(value.get<double>()));
  }
  return value.dump().substr(0, 60);
}

}  // namespace runnel::tools
