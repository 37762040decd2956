//! Turns the paths, globs, folders and pipes on the command line into a list of files.
//!
//! A file is read more than once: first for its schema, and then perhaps by several threads. A pipe
//! cannot be, so it is copied to an unnamed file in the scratch folder.

use std::{
    fs::{self, File},
    io::{self, IsTerminal, Read},
    os::unix::fs::{FileExt, FileTypeExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use walkdir::WalkDir;

use super::table_formats::{refuse_table, refuse_within_table};
use crate::system_error::ScratchFileError;

/// One file of the input.
pub struct Source {
    /// Its path, or the words "standard input".
    pub name: PathBuf,
    /// The end of its path, in which folders such as `year=2024` give columns.
    pub below_root: PathBuf,
    /// The copy of what came through a pipe.
    copy: Option<File>,
}

impl Source {
    /// Returns the files that `arguments` name, in their order. There is at least one for each.
    pub fn list(arguments: &[PathBuf], scratch_dir: &Path) -> Result<Vec<Self>> {
        let mut paths = Vec::new();
        for argument in arguments {
            paths.extend(expand_glob(argument)?);
        }
        // The globs count too, so that `year=*` gives a column even if it matches one folder.
        let has_all =
            |folder: &&Path| paths.iter().chain(arguments).all(|it| it.starts_with(folder));
        let root = paths[0].ancestors().find(has_all);
        let file_at = |path: PathBuf| Self {
            below_root: root.and_then(|it| path.strip_prefix(it).ok()).unwrap_or(&path).to_owned(),
            name: path,
            copy: None,
        };

        let mut sources = Vec::new();
        for path in &paths {
            if path.as_os_str() == "-" {
                ensure!(!io::stdin().is_terminal(), "standard input is a terminal; pipe data in");
                sources.push(Self::copy_of("standard input".into(), io::stdin(), scratch_dir)?);
                continue;
            }
            let unreadable = || format!("could not read {}", path.display());
            let kind = fs::metadata(path).with_context(unreadable)?.file_type();
            if kind.is_fifo() {
                let pipe = File::open(path).with_context(unreadable)?;
                sources.push(Self::copy_of(path.clone(), pipe, scratch_dir)?);
                continue;
            }
            refuse_within_table(path)?;
            let files = if kind.is_dir() { list_data_files(path)? } else { vec![path.clone()] };
            ensure!(
                !files.is_empty(),
                "{} has no data files: hidden files and markers do not count",
                path.display()
            );
            sources.extend(files.into_iter().map(file_at));
        }
        Ok(sources)
    }

    fn copy_of(name: PathBuf, mut pipe: impl Read, scratch_dir: &Path) -> Result<Self> {
        let copy = tempfile::tempfile_in(scratch_dir)
            .and_then(|mut copy| io::copy(&mut pipe, &mut copy).map(|_| copy))
            .with_context(|| ScratchFileError::new("keep a copy", scratch_dir))
            .with_context(|| format!("could not read {}", name.display()))?;
        Ok(Self { name, below_root: PathBuf::new(), copy: Some(copy) })
    }

    /// Opens the file. It may share its cursor with another thread's, so read it only by position.
    pub fn open(&self) -> Result<File> {
        if let Some(copy) = &self.copy {
            return Ok(copy.try_clone()?);
        }
        // Check the kind of file before opening it, because opening a named pipe waits for a writer.
        ensure!(fs::metadata(&self.name)?.is_file(), "it is not a regular file");
        Ok(File::open(&self.name)?)
    }
}

/// Reads a file onwards from a position of its own, and leaves the file's cursor alone.
pub struct ReaderAt<'a> {
    pub file: &'a File,
    pub position: u64,
}

impl Read for ReaderAt<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read_at(buffer, self.position)?;
        self.position += read as u64;
        Ok(read)
    }
}

/// Returns the paths that `argument` matches, in the order of their names. A path that exists is
/// taken as it is, whatever characters it has.
fn expand_glob(argument: &Path) -> Result<Vec<PathBuf>> {
    let is_pattern = |text: &&str| text.contains(['*', '?', '[']) && !argument.exists();
    let Some(pattern) = argument.to_str().filter(is_pattern) else {
        return Ok(vec![argument.to_owned()]);
    };
    // By itself, `**` would match only folders, and so miss the files beside them.
    let with_files = if argument.ends_with("**") { &format!("{pattern}/*") } else { pattern };
    let matches =
        glob::glob(with_files).with_context(|| format!("{pattern} is not a valid glob"))?;
    let mut paths = matches.collect::<Result<Vec<_>, _>>()?;
    // What a folder's listing would leave out, a wildcard does not find either.
    let is_spelled_out = |part: &Path| argument.iter().any(|it| Some(it) == part.file_name());
    paths.retain(|path| path.ancestors().all(|part| !is_ignored(part) || is_spelled_out(part)));
    paths.sort();
    // `**` finds both a folder and what is in it. The folder's own listing has the rest.
    paths.dedup_by(|later, earlier| later.starts_with(earlier));
    if paths.is_empty() {
        bail!("no file matches {pattern}");
    }
    Ok(paths)
}

/// Lists the data files under `folder`, depth first and in the order of their names.
fn list_data_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let walk = WalkDir::new(folder).min_depth(1).follow_links(true).sort_by_file_name();
    let mut paths = Vec::new();
    for entry in walk.into_iter().filter_entry(|entry| !is_ignored(entry.path())) {
        match entry {
            // Editors leave hidden links that lead nowhere. The walk fails to follow such a link
            // before the filter can ignore it, so the error is ignored here.
            Err(error) if error.depth() > 0 && error.path().is_some_and(is_ignored) => {}
            entry => {
                let entry =
                    entry.with_context(|| format!("could not list {}", folder.display()))?;
                // A link can lead into the middle of a table, so its target's ancestors are checked
                // too. Those of an ordinary folder have been checked on the way down.
                if entry.path_is_symlink() {
                    refuse_within_table(entry.path())?;
                } else if entry.file_type().is_dir() {
                    refuse_table(entry.path())?;
                }
                if !entry.file_type().is_dir() {
                    paths.push(entry.into_path());
                }
            }
        }
    }
    Ok(paths)
}

/// Returns whether `path` is hidden, or is a marker or checksum that Hadoop and similar tools write
/// beside their data, such as `_SUCCESS`.
///
/// A name such as `_day=1` starts with an underscore too, but it is a partition folder.
fn is_ignored(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.')
        || (name.starts_with('_') && !name.contains('='))
        || name.ends_with(".crc")
        || name.ends_with("_$folder$")
}
