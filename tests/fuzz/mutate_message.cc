// Mutates any protobuf message, by reflection.
#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <cmath>
#include <limits>

#include "tests/fuzz/fuzz.h"

namespace runnel::fuzz {
namespace {

using google::protobuf::Message;
using google::protobuf::Reflection;
using Field = google::protobuf::FieldDescriptor;

struct Place {
  Message* message;
  const Field* field;

  const Reflection& reflection() const { return *message->GetReflection(); }
  int size() const { return reflection().FieldSize(*message, field); }
};

// Lists the fields that are set, at any depth.
void list_places(Message& message, std::vector<Place>& places) {
  const Reflection& reflection = *message.GetReflection();
  std::vector<const Field*> fields;
  reflection.ListFields(message, &fields);
  for (const Field* field : fields) {
    places.push_back({&message, field});
    if (field->cpp_type() != Field::CPPTYPE_MESSAGE) continue;
    if (!field->is_repeated()) list_places(*reflection.MutableMessage(&message, field), places);
    for (int i = 0; field->is_repeated() && i < reflection.FieldSize(message, field); ++i) {
      list_places(*reflection.MutableRepeatedMessage(&message, field, i), places);
    }
  }
}

std::string text_at(const Place& place, Random& random) {
  if (!place.field->is_repeated()) return place.reflection().GetString(*place.message, place.field);
  if (place.size() == 0) return "";
  return place.reflection().GetRepeatedString(*place.message, place.field,
                                              random.below(place.size()));
}

// What the same field holds elsewhere, or something near what it holds here.
std::string new_text(const Place& place, const std::vector<Place>& places, Random& random) {
  std::vector<Place> alike;
  for (const Place& other : places) {
    if (other.field == place.field) alike.push_back(other);
  }
  if (!alike.empty() && random.one_in(2)) return text_at(random.pick(alike), random);
  std::string text = mutate_bytes(text_at(place, random));
  // Protobuf would refuse the whole message for a string that is not UTF-8.
  if (place.field->type() == Field::TYPE_STRING) {
    for (char& letter : text) letter &= 0x7f;
  }
  return text;
}

// Sets a lone field, or appends to a repeated one.
void put_value(const Place& place, const std::vector<Place>& places, Random& random) {
  const Reflection& reflection = place.reflection();
  const auto put = [&](auto set, auto add, auto value) {
    (reflection.*(place.field->is_repeated() ? add : set))(place.message, place.field, value);
  };
  switch (place.field->cpp_type()) {
    case Field::CPPTYPE_INT32:
      return put(&Reflection::SetInt32, &Reflection::AddInt32,
                 static_cast<int32_t>(random.integer()));
    case Field::CPPTYPE_INT64:
      return put(&Reflection::SetInt64, &Reflection::AddInt64, random.integer());
    case Field::CPPTYPE_FLOAT:
      return put(&Reflection::SetFloat, &Reflection::AddFloat, static_cast<float>(random.real()));
    case Field::CPPTYPE_DOUBLE:
      return put(&Reflection::SetDouble, &Reflection::AddDouble, random.real());
    case Field::CPPTYPE_BOOL:
      return put(&Reflection::SetBool, &Reflection::AddBool, random.one_in(2));
    case Field::CPPTYPE_ENUM:
      return put(&Reflection::SetEnumValue, &Reflection::AddEnumValue,
                 random.one_in(8) ? static_cast<int>(random.integer()) : random.below(22));
    case Field::CPPTYPE_STRING: {
      std::string text = new_text(place, places, random);
      if (place.field->is_repeated()) return reflection.AddString(place.message, place.field, text);
      return reflection.SetString(place.message, place.field, text);
    }
    case Field::CPPTYPE_MESSAGE: {
      if (!place.field->is_repeated()) {
        reflection.MutableMessage(place.message, place.field);
        return;
      }
      const int size = place.size();
      Message& added = *reflection.AddMessage(place.message, place.field);
      if (size == 0) return;
      return added.CopyFrom(
          reflection.GetRepeatedMessage(*place.message, place.field, random.below(size)));
    }
    default:
      return;
  }
}

}  // namespace

int64_t Random::integer() {
  if (!one_in(4)) return below(9) - 2;
  if (one_in(4)) return below(300);
  if (one_in(4)) return one_in(2) ? INT64_MAX - below(2) : INT64_MIN + below(2);
  constexpr int kPowers[] = {16, 24, 30, 31, 31, 32, 40, 47, 48, 61, 62};
  return ((int64_t{1} << pick(kPowers)) + below(3) - 1) * (one_in(4) ? -1 : 1);
}

double Random::real() {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  constexpr double kOdd[] = {NAN, kInfinity, -kInfinity, -0., 1e-40, 1e-20, 3e9, -1e19, 3e38};
  return one_in(5) ? pick(kOdd) : (below(33) - 16) / 4.;
}

void mutate_message(Message& message, Random& random) {
  std::vector<Place> places;
  list_places(message, places);
  Place place = places.empty() ? Place{&message, nullptr} : random.pick(places);
  if (place.field == nullptr || random.one_in(6)) {
    const google::protobuf::Descriptor& type = *place.message->GetDescriptor();
    place.field = type.field(random.below(type.field_count()));
  }
  const Reflection& reflection = place.reflection();
  if (random.one_in(16)) return reflection.ClearField(place.message, place.field);
  if (!place.field->is_repeated()) return put_value(place, places, random);

  // These steps together insert, replace, remove or reorder an item.
  if (!random.one_in(3)) put_value(place, places, random);
  if (place.size() == 0) return;
  reflection.SwapElements(place.message, place.field, random.below(place.size()), place.size() - 1);
  if (!random.one_in(3)) reflection.RemoveLast(place.message, place.field);
}

}  // namespace runnel::fuzz
