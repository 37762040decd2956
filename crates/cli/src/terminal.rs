//! What the user sees on the terminal: progress bars, reports and error messages.
//!
//! Column and file names come from the input, and could hold escape sequences that a terminal would
//! act on. So any such text goes through [`printable`] before it is shown.

use std::{
    io::{self, ErrorKind, Write},
    time::Duration,
};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

/// A bar on standard error, drawn only if that is a terminal, and erased when it drops.
pub struct Progress(ProgressBar);

impl Progress {
    /// The bar counts in whole steps. There are so many that even one batch's share of a huge
    /// table does not round to zero in [`Self::add`].
    const STEPS: u64 = 1 << 40;

    /// How often the bar is redrawn, so that its clock runs even while no progress is made.
    const REDRAW_INTERVAL: Duration = Duration::from_millis(250);

    /// Starts at zero, with `task` written before the bar.
    pub fn start(task: impl Into<String>) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}% {elapsed}")
            .expect("the template is valid");
        let bar = ProgressBar::new(Self::STEPS).with_style(style).with_message(task.into());
        if !bar.is_hidden() {
            bar.enable_steady_tick(Self::REDRAW_INTERVAL);
        }
        Self(bar.with_finish(ProgressFinish::AndClear))
    }

    /// Shows that `share` of the task, from 0 to 1, is done.
    pub fn set(&self, share: f64) {
        self.0.set_position((share * Self::STEPS as f64) as u64);
    }

    /// Shows that a further `share` of the task is done.
    pub fn add(&self, share: f64) {
        self.0.inc((share * Self::STEPS as f64) as u64);
    }
}

/// The standard stream that a report is printed to.
#[derive(Clone, Copy)]
pub enum ReportStream {
    Stdout,
    Stderr,
}

impl ReportStream {
    /// Writes and flushes `text`. It is no error if the reader has closed the pipe, as `head` does.
    pub fn print(self, text: &str) -> Result<()> {
        let (mut stream, name): (Box<dyn Write>, _) = match self {
            Self::Stdout => (Box::new(io::stdout().lock()), "standard output"),
            Self::Stderr => (Box::new(io::stderr().lock()), "standard error"),
        };
        match stream.write_all(text.as_bytes()).and_then(|()| stream.flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            outcome => outcome.with_context(|| format!("could not write to {name}")),
        }
    }

    /// Prints `value` as one line of JSON.
    ///
    /// JSON allows some control characters unescaped. They are escaped here, for the same reason as
    /// in [`printable`].
    pub fn print_json(self, value: &impl Serialize) -> Result<()> {
        let json = escape(&serde_json::to_string(value)?, |c| format!("\\u{:04x}", u32::from(c)));
        self.print(&(json + "\n"))
    }
}

/// Returns `text` with the characters that a terminal would act on escaped, as in `\n` and
/// `\u{1b}`.
pub fn printable(text: &str) -> String {
    escape(text, |c| c.escape_default().to_string())
}

/// Replaces each character that is unsafe to print with what `spell` returns for it.
fn escape(text: &str, spell: impl Fn(char) -> String) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        // These are Unicode's line and paragraph separators and its bidirectional controls, which
        // can reorder the rest of a line. `is_control` does not include them.
        let moves_text = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || moves_text {
            escaped.push_str(&spell(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}
