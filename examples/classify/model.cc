// The graph: file names, rows of CSV, standardised features, a shuffling queue, and softmax
// regression on what comes out of it.
#include "model.h"

#include <algorithm>
#include <cmath>

#include "runnel/runnel.h"

namespace classify {
namespace {

namespace rn = runnel;

/// A column that is read as the index of each field's spelling.
rn::CsvColumn spellings_column(const std::string& name, const Categories& categories) {
  rn::CsvColumn column = {.name = name};
  for (const Category* category : categories.sorted()) {
    for (const auto& [spelling, count] : category->spellings) column.classes.push_back(spelling);
  }
  return column;
}

/// From such an index to that of its category.
rn::Value category_of(const rn::Value& spelling, const Categories& categories) {
  std::vector<int32_t> indices;
  for (int32_t index = 0; const Category* category : categories.sorted()) {
    indices.insert(indices.end(), category->spellings.size(), index++);
  }
  return rn::gather(indices, spelling);
}

/// Numbers are read as float64, which keeps the differences between such values as timestamps.
rn::CsvColumn numbers_column(const std::vector<Column>& columns) {
  rn::CsvColumn result = {.dtype = rn::float64, .default_value = std::nan("")};
  for (const Column& column : columns) result.names.push_back(column.name());
  return result;
}

rn::Value standardised(const rn::Value& numbers, const std::vector<Column>& columns) {
  std::vector<double> means;
  std::vector<double> scales;
  for (const Column& column : columns) {
    means.push_back(column.mean());
    scales.push_back(column.deviation() > 0 ? 1 / column.deviation() : 0);
  }
  const rn::Value scores = rn::cast((numbers - means) * scales, rn::float32);
  return rn::where(rn::is_nan(scores), 0, scores);
}

Examples read_examples(rn::Graph& graph, const Survey& survey, const RowSubset& rows,
                       std::optional<int64_t> epochs, const rn::CsvFormat& format) {
  std::vector<rn::CsvColumn> columns = {spellings_column(survey.label, survey.classes)};
  for (const Column& column : survey.categories) {
    columns.push_back(spellings_column(column.name(), column.categories()));
  }
  if (!survey.numbers.empty()) columns.push_back(numbers_column(survey.numbers));

  const rn::Queue filenames = rn::string_input_producer(graph, std::vector{rows.file},
                                                        {.num_epochs = epochs, .shuffle = false});
  const std::vector<rn::Value> values = rn::csv_source(
      filenames, columns,
      {.format = format,
       .keep_row =
           [&rows](int64_t row) { return row < std::ssize(rows.includes) && rows.includes[row]; },
       .on_note = [](const std::string&) {}});  // The survey has shown them.

  std::vector<rn::Value> features;
  for (size_t i = 0; i < survey.categories.size(); ++i) {
    const Categories& categories = survey.categories[i].categories();
    features.push_back(rn::one_hot(category_of(values[i + 1], categories), categories.size()));
  }
  if (!survey.numbers.empty()) features.push_back(standardised(values.back(), survey.numbers));
  return {rn::concat(features, 1), category_of(values[0], survey.classes)};
}

}  // namespace

Model build_model(rn::Graph& graph, const Survey& survey, const RowSubset& test_rows,
                  const Options& options) {
  graph.set_random_seed(options.seed);
  const int64_t width = survey.width();
  const int64_t classes = survey.classes.size();
  const rn::Variable weights = graph.variable("weights", {width, classes}, rn::zeros_initializer());
  const rn::Variable bias = graph.variable("bias", {classes}, rn::zeros_initializer());
  const auto logits_of = [&](const Examples& examples) {
    return rn::matmul(examples.features, weights) + bias;
  };

  Model model;
  const Examples rows = read_examples(graph, survey, survey.training, {}, options.format);
  const std::vector<rn::Value> batch =
      rn::shuffle_batch({rows.features, rows.labels}, options.batch_size,
                        {.min_after_dequeue = options.min_after_dequeue, .enqueue_many = true});
  model.inputs = model.batch = {batch[0], batch[1]};
  if (options.feed) {
    model.inputs = {graph.placeholder("features", rn::float32, {options.batch_size, width}),
                    graph.placeholder("labels", rn::int32, {options.batch_size})};
  }
  model.loss = rn::reduce_mean(
      rn::sparse_softmax_cross_entropy_with_logits(model.inputs.labels, logits_of(model.inputs)));
  model.train = rn::GradientDescentOptimizer(options.learning_rate).minimize(model.loss);

  // Test rows need no shuffling, so they come straight from their source.
  const Examples test = read_examples(graph, survey, test_rows, 1, options.format);
  const rn::Value logits = logits_of(test);
  model.test_labels = test.labels;
  model.test_predictions = rn::argmax(logits, 1, rn::int32);
  model.test_loss =
      rn::reduce_sum(rn::sparse_softmax_cross_entropy_with_logits(test.labels, logits));
  return model;
}

}  // namespace classify
