//! The `--report` option, which writes a page of HTML that shows the store's memory over time.
//!
//! The library's [`Recorder`] samples the store on a thread of its own, and renders the page. This
//! module starts it before the command's work, and writes the page to an [`AtomicFile`] afterwards.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Result;
use forebay::{Store, report::Recorder};

use super::{AtomicFile, with_path_context};

/// The `--report` option, which both subcommands take.
#[derive(clap::Args)]
pub struct HtmlReportArgs {
    /// Write a page of HTML that shows memory and spill over time, the accounts and the columns
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

/// A report that is being recorded. Its file appears, whole, once it is finished.
pub struct HtmlReport {
    path: PathBuf,
    file: AtomicFile,
    pub recorder: Recorder,
}

impl HtmlReportArgs {
    pub fn is_wanted(&self) -> bool {
        self.report.is_some()
    }

    /// Starts recording `store`, or returns `None` if `--report` was not given.
    ///
    /// `data_paths` are the command's input and output. Fails if the report would replace one of
    /// them or lie within it, or if its file cannot be created.
    pub fn start<'a>(
        &self,
        store: &Store,
        data_paths: impl IntoIterator<Item = &'a Path>,
    ) -> Result<Option<HtmlReport>> {
        let Some(path) = self.report.clone() else { return Ok(None) };
        // A path that does not exist yet cannot be canonicalized, so it is only made absolute.
        let resolved =
            |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
        let is_taken = data_paths.into_iter().any(|other| {
            resolved(&path)
                .zip(resolved(other))
                .is_some_and(|(page, other)| page.starts_with(other))
        });
        anyhow::ensure!(
            !is_taken,
            "--report names {}, which is, or is within, the input or the output",
            path.display()
        );
        let file = with_path_context(&path, || Ok(AtomicFile::create(&path)?))?;
        Ok(Some(HtmlReport { path, file, recorder: Recorder::start(store)? }))
    }
}

impl HtmlReport {
    /// Stops recording and writes the page, with `subcommand` and the name of `input` as its title.
    pub fn finish(mut self, subcommand: &str, input: &Path) -> Result<()> {
        let name = input.file_name().map_or(input, Path::new);
        let page = self.recorder.finish(&format!("forebay {subcommand} {}", name.display()));
        with_path_context(&self.path, || {
            self.file.write_all(page.as_bytes())?;
            Ok(self.file.publish()?)
        })
    }
}
