//! Turns samples into the coordinates of a chart, which the page's template draws as SVG.
//!
//! A chart is made in two steps. First the samples become *series* of points in their own units,
//! seconds and bytes. Then [`Chart::new`] scales those to the plot, and picks round numbers for the
//! ticks of both axes.

use super::history::Sample;
use crate::error::size;
use serde::Serialize;

/// The width of a plot, in SVG units. `page.html` has the same figure.
const PLOT_WIDTH: f64 = 800.;
const MEMORY_PLOT_HEIGHT: f64 = 220.;
const PROCESS_PLOT_HEIGHT: f64 = 120.;
const TRAFFIC_PLOT_HEIGHT: f64 = 120.;
/// Traffic is averaged over at most about this many intervals, since single requests are spiky.
const TRAFFIC_INTERVALS: f64 = 80.;
/// The most intervals between ticks on the axis of time.
const MAX_TIME_INTERVALS: f64 = 8.;
/// The most intervals between ticks on the axis of bytes.
const MAX_VALUE_INTERVALS: f64 = 4.;
/// The axes reach at least this far, so that scaling an empty chart does not divide by zero.
const MIN_AXIS_SECONDS: f64 = 1e-3;
const MIN_AXIS_BYTES: f64 = 1024.;

/// A time in seconds, and the bytes or the bytes a second at that time.
type Point = (f64, f64);

/// One chart, in SVG coordinates, in which `y` grows downward.
#[derive(Serialize)]
pub(super) struct Chart {
    height: f64,
    /// The `points` attribute of each polygon or line.
    series: Vec<String>,
    /// The `x` and the label of each tick on the axis of time.
    time_ticks: Vec<(f64, String)>,
    /// The `y` and the label of each tick on the axis of bytes.
    value_ticks: Vec<(f64, String)>,
}

impl Chart {
    /// An area for each kind of memory, stacked on the kinds before it, and then a line for the
    /// limit. There must be at least one sample.
    pub fn of_memory(samples: &[Sample]) -> Self {
        Self::stacked(samples, |sample| sample.bytes_by_kind, |it| it.limit, MEMORY_PLOT_HEIGHT)
    }

    /// An area for the memory outside the store, one for the store on top of it, and a line for the
    /// process limit. There must be at least one sample.
    pub fn of_process(samples: &[Sample]) -> Self {
        let layers = |sample: &Sample| [sample.outside, sample.used()];
        Self::stacked(samples, layers, |sample| sample.process_limit, PROCESS_PLOT_HEIGHT)
    }

    fn stacked<const LAYERS: usize>(
        samples: &[Sample],
        layers: fn(&Sample) -> [usize; LAYERS],
        limit: fn(&Sample) -> usize,
        height: f64,
    ) -> Self {
        let line = |bytes: &dyn Fn(&Sample) -> usize| {
            Vec::from_iter(samples.iter().map(|sample| (sample.seconds, bytes(sample) as f64)))
        };
        let start = samples[0].seconds;
        let end = samples[samples.len() - 1].seconds;
        // Each area reaches down to the axis. The page draws the tallest first, and the rest over
        // it.
        let area = |layer| {
            let top_edge = line(&|sample| layers(sample)[..=layer].iter().sum());
            [vec![(start, 0.)], top_edge, vec![(end, 0.)]].concat()
        };
        let series = (0..LAYERS).map(area).chain([line(&limit)]).collect();
        Self::new(series, end, height, "")
    }

    /// An area for the bytes written each second, and one for those read. There must be at least
    /// one sample.
    pub fn of_traffic(samples: &[Sample]) -> Self {
        let series = vec![
            rate_area(samples, |sample| sample.bytes_written),
            rate_area(samples, |sample| sample.bytes_read),
        ];
        Self::new(series, samples[samples.len() - 1].seconds, TRAFFIC_PLOT_HEIGHT, "/s")
    }

    /// Scales `series` to a plot of this `height` that spans `seconds`. The labels of bytes end
    /// with `unit_suffix`.
    fn new(series: Vec<Vec<Point>>, seconds: f64, height: f64, unit_suffix: &str) -> Self {
        let max_value =
            series.iter().flatten().fold(MIN_AXIS_BYTES, |max, &(_, value)| value.max(max));
        let seconds = seconds.max(MIN_AXIS_SECONDS);
        let x = |time| time / seconds * PLOT_WIDTH;
        let y = |value| height - value / max_value * height;
        let svg_points = |points: Vec<Point>| {
            points
                .into_iter()
                .map(|(time, value)| format!("{:.1},{:.1} ", x(time), y(value)))
                .collect()
        };

        let time_step = round_time_step(seconds);
        let decimals = (-time_step.log10()).ceil().max(0.) as usize;
        // A power of two gives round labels in KiB, MiB and GiB.
        let value_step = (max_value / MAX_VALUE_INTERVALS).log2().ceil().exp2();
        Self {
            height,
            series: series.into_iter().map(svg_points).collect(),
            time_ticks: ticks(time_step, seconds)
                .map(|time| (x(time), format!("{time:.decimals$} s")))
                .collect(),
            value_ticks: ticks(value_step, max_value)
                .map(|value| (y(value), format!("{}{unit_suffix}", size(value as usize))))
                .collect(),
        }
    }
}

/// The outline of an area that shows, in steps, how fast the counter `total_bytes` grew.
fn rate_area(samples: &[Sample], total_bytes: fn(&Sample) -> u64) -> Vec<Point> {
    let last = &samples[samples.len() - 1];
    let min_interval = last.seconds / TRAFFIC_INTERVALS;
    let mut from = &samples[0];
    let mut points = vec![(from.seconds, 0.)];
    for to in &samples[1..] {
        let interval = to.seconds - from.seconds;
        // The last interval may be shorter, or the end of the run would be missing.
        if interval > 0. && (interval >= min_interval || std::ptr::eq(to, last)) {
            let rate = (total_bytes(to) - total_bytes(from)) as f64 / interval;
            points.extend([(from.seconds, rate), (to.seconds, rate)]);
            from = to;
        }
    }
    points.push((last.seconds, 0.));
    points
}

/// The least step of 1, 2 or 5 times a power of ten that covers `seconds` in
/// [`MAX_TIME_INTERVALS`] steps.
fn round_time_step(seconds: f64) -> f64 {
    let power_of_ten = 10f64.powf((seconds / MAX_TIME_INTERVALS).log10().floor());
    let is_enough = |factor: &f64| factor * power_of_ten * MAX_TIME_INTERVALS >= seconds;
    [1., 2., 5.].into_iter().find(is_enough).unwrap_or(10.) * power_of_ten
}

/// The multiples of `step` from zero up to `end`.
fn ticks(step: f64, end: f64) -> impl Iterator<Item = f64> {
    (0..=(end / step) as u32).map(move |tick| f64::from(tick) * step)
}
