#include "survey.h"

#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <sstream>
#include <stdexcept>

#include "messages.h"
#include "runnel/io/text.h"

namespace classify {
namespace {

namespace rn = runnel;

// A column of the file that is being read.
struct Placed {
  Column* column;
  int index;
};

std::string shown(const std::string& path) { return rn::printable(path, path.size()); }

rn::CsvReader open(const std::string& file, const Options& options) {
  if (struct stat facts = {}; stat(file.c_str(), &facts) == 0 && !S_ISREG(facts.st_mode)) {
    rn::fail(shown(file), S_ISDIR(facts.st_mode)
                              ? " is a folder, not a file."
                              : " can be read only once. Save what it gives as a file.");
  }
  const auto on_note = [](const std::string& text) { note(text); };
  return or_throw(
      rn::CsvReader::open(file, {.format = options.format, .on_note = on_note}, {options.label}));
}

/// A name that finds this column and no other.
std::string unique_name(const rn::CsvReader& reader, int index) {
  const std::string number = std::to_string(index + 1);
  for (const std::string& name : {reader.names()[index], "column " + number, number}) {
    if (!name.empty() && reader.find(name).value_or(-1) == index) return name;
  }
  rn::fail("Column ", number, " needs a name of its own.");
}

std::set<int> columns_in(const std::string& list, const rn::CsvReader& reader) {
  if (const absl::StatusOr<int> only = reader.find(list); only.ok()) return {*only};
  std::set<int> columns;
  std::istringstream names(list);
  for (std::string name; std::getline(names, name, ',');) {
    columns.insert(or_throw(reader.find(name)));
  }
  return columns;
}

/// Whether a column only says which row this is. In a file that is sorted by class, that would give
/// the class away. A spreadsheet's dates can be plain numbers.
bool is_identifier(const std::vector<std::string>& names, int index) {
  if (names[index].empty()) {
    return index == 0 && std::count(names.begin(), names.end(), "") < std::ssize(names);
  }
  std::string name = rn::folded(names[index]);
  std::replace(name.begin(), name.end(), '_', ' ');
  const std::string last_word = name.substr(name.rfind(' ') + 1);
  return last_word == "id" || last_word == "date" || name == "index" || name == "#" ||
         name == "unnamed: 0";
}

/// The same for a name that is less telling, such as "PassengerId" beside "lipid".
bool is_serial_number(const Column& column) {
  const std::string name = rn::folded(column.name());
  return column.is_serial() &&
         (name.ends_with("id") || name.starts_with("row") || name == "no" || name == "no.");
}

void note_identifiers(const std::vector<std::string>& names) {
  if (names.empty()) return;
  note("Not learning from identifiers or dates, unless --features names them: ", listed(names),
       ".");
}

/// The columns that may become features, by their index.
std::map<int, Column> candidates_in(const rn::CsvReader& reader, int label,
                                    const Options& options) {
  const std::set<int> features = columns_in(options.features, reader);
  const std::set<int> ignored = columns_in(options.ignore, reader);
  const std::set<int> categories = columns_in(options.categories, reader);
  if (features.contains(label)) throw std::invalid_argument("--features names the label");
  std::map<int, Column> candidates;
  std::vector<std::string> identifiers;
  for (int i = 0; i < std::ssize(reader.names()); ++i) {
    const bool is_named = features.contains(i) || categories.contains(i);
    if (i == label || ignored.contains(i) || !(is_named || features.empty())) continue;
    const std::string name = unique_name(reader, i);
    if (!is_named && is_identifier(reader.names(), i)) {
      identifiers.push_back(name);
    } else {
      candidates.try_emplace(i, name, categories.contains(i), options.exact_labels);
    }
  }
  note_identifiers(identifiers);
  return candidates;
}

bool has_label(const std::string& text, const Options& options) {
  static const std::set<std::string> kUnknown = {"", "na", "n/a", "#n/a", "nan", "null", "?"};
  return options.exact_labels ? !text.empty() : !kUnknown.contains(rn::folded(text));
}

/// Calls `visit` with each row's class, or with null if it has none.
template <class Visit>
void for_each_row(rn::CsvReader& reader, const Options& options, Survey& survey, Visit visit) {
  const int label = or_throw(reader.find(survey.label));
  int64_t unlabelled = 0;
  std::string first;
  while (or_throw(reader.next())) {
    if (has_label(reader.text(label), options)) {
      visit(&add_category(survey.classes, reader, label, "Does --label name a column of classes?"));
      continue;
    }
    if (unlabelled++ == 0)
      first = reader.place(label) + ", which is " + listed({reader.text(label)});
    visit(nullptr);
  }
  if (unlabelled > 0) note("Left out rows with no label: ", unlabelled, ", from ", first, ".");
}

/// Spreads the share evenly over a class's rows, and never takes its first.
bool is_held_out(const Category& label, double share) {
  return label.rows > 1 && std::round(label.rows * share) > std::round((label.rows - 1) * share);
}

void choose_features(std::map<int, Column> candidates, const Options& options, Survey& survey) {
  std::vector<std::string> identifiers;
  std::vector<std::string> unused;
  std::vector<std::string> counters;
  std::vector<std::string> kinds;
  for (auto& [index, column] : candidates) {
    column.settle();
    const bool is_numbers = column.kind() == Column::Kind::numbers;
    if (is_numbers && options.features.empty() && is_serial_number(column)) {
      identifiers.push_back(column.name());
    } else if (is_numbers) {
      if (column.is_serial()) counters.push_back(column.name());
      survey.numbers.push_back(std::move(column));
    } else if (column.kind() == Column::Kind::categories) {
      kinds.push_back(column.name());
      survey.categories.push_back(std::move(column));
    } else {
      unused.push_back(column.name());
    }
  }
  note_identifiers(identifiers);
  if (!unused.empty()) {
    note(
        "Not learning from columns that hold neither just numbers nor a few kinds, unless "
        "--categories names them: ",
        listed(unused), ".");
  }
  if (!kinds.empty()) note("Taking as categories: ", listed(kinds), ".");
  if (!counters.empty()) {
    note("Columns that rise like row numbers may belong in --ignore: ", listed(counters), ".");
  }

  // So that the order of the file's columns does not change even the rounding.
  for (std::vector<Column>* columns : {&survey.numbers, &survey.categories}) {
    std::stable_sort(columns->begin(), columns->end(), [](const Column& a, const Column& b) {
      return rn::folded(a.name()) < rn::folded(b.name());
    });
  }
}

void read_training_file(const Options& options, Survey& survey) {
  rn::CsvReader reader = open(options.file, options);
  if (options.label.empty()) {
    std::vector<std::string> names(reader.names().size());
    for (int i = 0; i < std::ssize(names); ++i) names[i] = unique_name(reader, i);
    throw std::invalid_argument("--label must name the column to predict, among " + listed(names));
  }
  const int label = or_throw(reader.find(options.label));
  survey.label = unique_name(reader, label);
  std::map<int, Column> candidates = candidates_in(reader, label, options);

  const double share = options.test.empty() ? options.held_out : 0;
  for_each_row(reader, options, survey, [&](Category* row_class) {
    const bool is_training = row_class != nullptr && !is_held_out(*row_class, share);
    survey.training.add(is_training);
    survey.held_out.add(row_class != nullptr && !is_training);
    if (row_class == nullptr) return;
    if (is_training) {
      ++row_class->training_rows;
      if (survey.training.count <= options.min_after_dequeue) ++row_class->early_training_rows;
    }
    for (auto& [index, column] : candidates) column.add(reader, index, is_training);
  });

  const std::string file = shown(options.file);
  if (survey.training.count == 0) rn::fail(file, " has no rows with a label to learn from.");
  choose_features(std::move(candidates), options, survey);
  if (survey.width() == 0) rn::fail(file, " has no column to learn from, besides the label.");
  if (survey.classes.size() == 1) {
    rn::fail("Every row of ", file, " has the label ", listed({survey.classes.sorted()[0]->name}),
             ", so there is nothing to learn.");
  }
}

void read_test_file(const Options& options, Survey& survey) {
  rn::CsvReader reader = open(options.test, options);
  std::vector<Placed> features;
  for (std::vector<Column>* columns : {&survey.numbers, &survey.categories}) {
    for (Column& column : *columns) {
      features.push_back({&column, or_throw(reader.find(column.name()))});
    }
  }
  survey.held_out = {options.test};
  for_each_row(reader, options, survey, [&](const Category* row_class) {
    survey.held_out.add(row_class != nullptr);
    if (row_class == nullptr) return;
    for (const auto& [column, index] : features) column->add(reader, index, /*is_training=*/false);
  });
  if (survey.held_out.count == 0) rn::fail(shown(options.test), " has no rows with a label.");
}

void note_spellings(const Categories& categories) {
  for (const Category* category : categories.sorted()) {
    if (category->spellings.size() == 1) continue;
    std::vector<std::string> spellings;
    spellings.reserve(category->spellings.size());
    for (const auto& [spelling, count] : category->spellings) spellings.push_back(spelling);
    note("Taking ", listed(spellings), " to be the same. --exact-labels tells them apart.");
  }
}

void note_oddities(const Survey& survey) {
  note_spellings(survey.classes);
  for (const Column& column : survey.categories) note_spellings(column.categories());

  std::vector<std::string> rare;
  for (const Category* label : survey.classes.sorted()) {
    if (label->rows == 1 || label->training_rows == 0) rare.push_back(label->name);
  }
  if (!rare.empty()) note("Classes with one row to learn from, or none: ", listed(rare), ".");

  int64_t missing = 0;
  std::vector<std::string> incomplete;
  for (const Column& column : survey.numbers) {
    missing += column.missing();
    if (column.missing() > 0) incomplete.push_back(column.name());
  }
  if (missing == 0) return;
  note("Missing numbers count as their column's mean: ", missing, " in ", listed(incomplete), ".");
}

bool is_sorted(const Survey& survey, int min_after_dequeue) {
  constexpr double kFewestToJudge = 20;
  const double share =
      std::min(1.0, static_cast<double>(min_after_dequeue) / survey.training.count);
  const std::vector<const Category*> classes = survey.classes.sorted();
  return std::any_of(classes.begin(), classes.end(), [&](const Category* label) {
    const double expected = share * label->training_rows;
    return expected >= kFewestToJudge && label->early_training_rows < expected / 2;
  });
}

}  // namespace

int64_t Survey::width() const {
  int64_t result = std::ssize(numbers);
  for (const Column& column : categories) result += column.categories().size();
  return result;
}

Survey survey_files(const Options& options) {
  Survey survey;
  survey.classes = Categories(options.exact_labels);
  survey.training.file = survey.held_out.file = options.file;
  read_training_file(options, survey);
  if (!options.test.empty()) read_test_file(options, survey);
  note_oddities(survey);
  survey.is_sorted = is_sorted(survey, options.min_after_dequeue);
  return survey;
}

}  // namespace classify
