#include "bench/compare_reading/plot.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/str_format.h"

namespace runnel::bench {
namespace {

using absl::StrFormat;

// In pixels. A panel's frame has the given width, and its labels stand in the margin to its left.
constexpr double kMargin = 70, kWidth = 330, kTop = 66, kBottom = 326;
constexpr double kLegendTop = kBottom + 66, kLegendRow = 20;

// Lines often coincide, so they differ in dashes and in the size of their rings, as well as colour.
struct Style {
  const char* colour;
  const char* dashes;
  double radius;
};
constexpr std::array<Style, 4> kStyles = {{{"#0072b2", "none", 2},
                                           {"#d55e00", "none", 6.5},
                                           {"#009e73", "7 4", 4.5},
                                           {"#666666", "2 3", 3}}};

// Maps the whole decades around some values to pixels.
class Axis {
 public:
  Axis(const std::vector<double>& values, double from, double to) : from_(from), to_(to) {
    const auto [least, most] = std::minmax_element(values.begin(), values.end());
    first_ = static_cast<int>(std::floor(std::log10(*least)));
    last_ = std::max(static_cast<int>(std::ceil(std::log10(*most))), first_ + 1);
  }

  double position(double value) const {
    return from_ + (to_ - from_) * (std::log10(value) - first_) / (last_ - first_);
  }

  std::vector<double> ticks() const {
    std::vector<double> powers;
    for (int exponent = first_; exponent <= last_; ++exponent) {
      powers.push_back(std::pow(10, exponent));
    }
    return powers;
  }

 private:
  double from_, to_;
  int first_, last_;
};

std::string text(double x, double y, const char* anchor, const std::string& content,
                 const char* weight = "normal") {
  return StrFormat("<text x='%.1f' y='%.1f' text-anchor='%s' font-weight='%s'>%s</text>\n", x, y,
                   anchor, weight, content);
}

std::string grid_line(double x1, double y1, double x2, double y2) {
  return StrFormat("<path d='M%.1f %.1fL%.1f %.1f' stroke='#dddddd'/>\n", x1, y1, x2, y2);
}

std::string curve(const std::vector<std::pair<double, double>>& points, const Style& style) {
  std::string line;
  std::string rings;
  for (const auto& [x, y] : points) {
    line += StrFormat("%.1f,%.1f ", x, y);
    rings += StrFormat("<circle cx='%.1f' cy='%.1f' r='%g'/>", x, y, style.radius);
  }
  return StrFormat(
      "<g fill='none' stroke='%s' stroke-width='1.7'>"
      "<polyline points='%s' stroke-dasharray='%s'/>%s</g>\n",
      style.colour, line, style.dashes, rings);
}

std::string draw_panel(const Plot& plot, const Panel& panel, double left) {
  const double right = left + kWidth;
  std::vector<double> all;
  for (const std::vector<double>& ys : panel.values) all.insert(all.end(), ys.begin(), ys.end());
  const Axis across(plot.xs, left, right);
  const Axis up(all, kBottom, kTop);

  std::string svg = text(left + kWidth / 2, kTop - 12, "middle", panel.title, "bold") +
                    text(left + kWidth / 2, kBottom + 38, "middle", plot.x_label);
  for (const double tick : across.ticks()) {
    const double x = across.position(tick);
    svg += grid_line(x, kTop, x, kBottom) + text(x, kBottom + 20, "middle", StrFormat("%g", tick));
  }
  for (const double tick : up.ticks()) {
    const double y = up.position(tick);
    svg += grid_line(left, y, right, y) + text(left - 10, y + 4, "end", StrFormat("%g", tick));
  }
  for (size_t series = 0; series < panel.values.size(); ++series) {
    std::vector<std::pair<double, double>> points;
    points.reserve(plot.xs.size());
    for (size_t i = 0; i < plot.xs.size(); ++i) {
      points.emplace_back(across.position(plot.xs[i]), up.position(panel.values[series][i]));
    }
    svg += curve(points, kStyles.at(series));
  }
  return svg;
}

}  // namespace

std::string to_svg(const Plot& plot) {
  const double width = plot.panels.size() * (kMargin + kWidth) + kMargin / 2;
  const double height = kLegendTop + plot.series.size() * kLegendRow;
  std::string svg = StrFormat(
      "<svg xmlns='http://www.w3.org/2000/svg' width='%g' height='%g' viewBox='0 0 %g %g' "
      "font-family='sans-serif' font-size='13'>\n<rect width='100%%' height='100%%' "
      "fill='white'/>\n",
      width, height, width, height);
  svg += text(width / 2, 24, "middle", plot.title);
  for (size_t i = 0; i < plot.panels.size(); ++i) {
    svg += draw_panel(plot, plot.panels[i], kMargin + i * (kMargin + kWidth));
  }
  for (size_t i = 0; i < plot.series.size(); ++i) {
    const double y = kLegendTop + i * kLegendRow;
    svg += curve({{kMargin, y}, {kMargin + 44, y}}, kStyles.at(i)) +
           text(kMargin + 60, y + 4, "start", plot.series[i]);
  }
  return svg + "</svg>\n";
}

}  // namespace runnel::bench
