//! A bar chart of each method's throughput on PostgreSQL with a no-op handler.

use crate::report::{ResultLine, Series, format_number};

const SCENARIOS: [&str; 4] = ["queues", "skip-locked", "per-row", "bare-update"];
const LEFT: f64 = 190.0;
const WIDTH: f64 = 480.0;

/// Renders the chart as SVG, if any of its scenarios has been run.
pub fn render_svg(lines: &[ResultLine]) -> Option<String> {
    let lines = Vec::from_iter(
        lines
            .iter()
            .filter(|line| SCENARIOS.contains(&&*line.scenario)),
    );
    let first = lines.first()?;
    let others = lines.iter().filter_map(|line| line.against.as_ref());
    let mut bars: Vec<(&str, &Series, &str)> = others
        .map(|series| (&*series.name, series, "#9aa4b1"))
        .collect();
    bars.push(("nacos-partition", &first.subject, "#1f6feb"));
    bars.sort_by(|a, b| b.1.compute_median().total_cmp(&a.1.compute_median()));
    let max_rate = bars
        .iter()
        .map(|(_, series, _)| series.get_range()[1])
        .fold(1.0, f64::max);
    let x = |rate: f64| (LEFT + rate / max_rate * WIDTH).round();

    let height = 76 + 30 * bars.len();
    let scale = lines.iter().find(|line| line.scale != 1.0);
    let scale = scale
        .map(|line| format!(", at scale {}", line.scale))
        .unwrap_or_default();
    let title = format!("Rows a second on PostgreSQL with a no-op handler{scale}");
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 {height}" role="img" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>{title}</title>
<rect width="760" height="{height}" fill="#fff"/>
<text x="16" y="26" font-size="15" font-weight="bold">{title}</text>
<text x="16" y="46" fill="#59636e">Bars are medians, and lines span the slowest and the fastest run.</text>
"##
    );
    for ((name, series, colour), y) in bars.into_iter().zip((64..).step_by(30)) {
        let [low, high] = series.get_range().map(x);
        let (width, rate) = (
            x(series.compute_median()) - LEFT,
            format_number(series.compute_median()),
        );
        let (middle, base) = (y + 10, y + 15);
        svg += &format!(
            r##"<text x="{LEFT}" dx="-8" y="{base}" text-anchor="end">{name}</text>
<rect x="{LEFT}" y="{y}" width="{width}" height="20" fill="{colour}"/>
<path d="M{low} {middle}H{high}" stroke="#1f2328"/>
<text x="{high}" dx="8" y="{base}">{rate}</text>
"##
        );
    }
    Some(svg + "</svg>\n")
}
