//! Fills in the page's template, `page.html`.
//!
//! Titles and the names of accounts and columns come from users. The template engine escapes every
//! value, because the template's name ends in `.html`, so none of them can become markup.

use super::{chart::Chart, history::History};
use crate::store::Store;
use minijinja::{Environment, UndefinedBehavior, context, value::Serde};
use serde::Serialize;

/// One row of the page's tables of column sizes.
#[derive(Clone, Serialize)]
pub(super) struct ColumnRow {
    /// The heading that it is listed under. Neighbouring rows with the same one share a table.
    pub group: String,
    pub name: String,
    pub encoding: String,
    pub bytes: u64,
}

/// The whole page, as HTML.
pub(super) fn render(
    title: &str,
    history: &History,
    store: &Store,
    columns: Vec<ColumnRow>,
) -> String {
    let samples = &history.samples;
    let first = samples[0];
    let last = samples[samples.len() - 1];
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    templates.add_filter("size", |bytes: u64| bytesize::ByteSize(bytes).to_string());
    let values = context! {
        title,
        seconds => format!("{:.2}", last.seconds),
        peak_seconds => format!("{:.2}", history.peak_seconds),
        stats => Serde(store.stats()),
        written => last.bytes_written - first.bytes_written,
        read => last.bytes_read - first.bytes_read,
        memory => Serde(Chart::of_memory(samples)),
        process => Serde(Chart::of_process(samples)),
        most_outside => samples.iter().map(|sample| sample.outside).max().unwrap_or(0),
        traffic => Serde(Chart::of_traffic(samples)),
        accounts => Serde(&history.peak_accounts),
        keyed_caches => Serde(store.snapshot().keyed_caches),
        groups => Serde(Vec::from_iter(columns.chunk_by(|a, b| a.group == b.group))),
    };
    let page = templates.render_named_str("page.html", include_str!("page.html"), values);
    page.expect("the template suits these values")
}
