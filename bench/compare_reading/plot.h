// Line charts with logarithmic axes, as SVG. Text is written as it is, so it must hold no markup.
#pragma once

#include <string>
#include <vector>

namespace runnel::bench {

struct Panel {
  std::string title;
  /// For each series, a positive value at each x.
  std::vector<std::vector<double>> values;
};

/// Panels side by side, which share their xs and a legend.
struct Plot {
  std::string title;
  std::string x_label;
  std::vector<double> xs;           // Positive and rising.
  std::vector<std::string> series;  // At most four.
  std::vector<Panel> panels;
};

std::string to_svg(const Plot& plot);

}  // namespace runnel::bench
