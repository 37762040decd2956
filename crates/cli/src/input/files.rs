//! The files of one table, and the schema that they share.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use arrow_schema::{Field, Schema, SchemaRef};
use walkdir::{DirEntry, WalkDir};

use super::{
    Input, TimeSurvey,
    partitions::PartitionColumns,
    survey_times,
    table_formats::{refuse_table, refuse_within_table},
};

/// One file, or those of a folder.
pub struct Files {
    /// At least one, in the order of their names.
    pub paths: Vec<PathBuf>,
    /// The first file's, with a column nullable if it is in any file, and then those of `partitions`.
    pub schema: SchemaRef,
    pub partitions: PartitionColumns,
    times: TimeSurvey,
}

impl Files {
    /// Opens each file in turn to read its schema. Fails if there is none, if two differ, or if
    /// they belong to a table that has a log.
    pub fn find(path: &Path, scratch_dir: &Path) -> Result<Self> {
        refuse_within_table(path)?;
        let paths = if path.is_dir() { list(path)? } else { vec![path.to_owned()] };
        let Some((first, others)) = paths.split_first() else {
            bail!("{} has no data files: hidden files and markers do not count", path.display());
        };
        let times = survey_times(&paths)?;
        let mut schema = Input::open(first, scratch_dir, &times)?.schema();
        for other in others {
            let theirs = Input::open(other, scratch_dir, &times)?.schema();
            schema = merge(&schema, &theirs).with_context(|| {
                format!("the schemas of {} and {} differ", first.display(), other.display())
            })?;
        }
        let partitions = PartitionColumns::of(path, &paths, &schema)?;
        Ok(Self { paths, schema: partitions.schema().clone(), partitions, times })
    }

    /// Opens the file with this index. Its batches lack the columns of `partitions`.
    pub fn open(&self, index: usize, scratch_dir: &Path) -> Result<Input> {
        Input::open(&self.paths[index], scratch_dir, &self.times)
    }
}

fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let walk = WalkDir::new(folder).min_depth(1).follow_links(true).sort_by_file_name();
    let mut paths = Vec::new();
    for entry in walk.into_iter().filter_entry(|entry| !is_ignored(entry.path())) {
        match entry {
            // Editors leave hidden links that lead nowhere.
            Err(error) if error.depth() > 0 && error.path().is_some_and(is_ignored) => {}
            entry => {
                let entry =
                    entry.with_context(|| format!("could not list {}", folder.display()))?;
                if entry.path_is_symlink() {
                    refuse_within_table(entry.path())?;
                } else if entry.file_type().is_dir() {
                    refuse_table(entry.path())?;
                }
                paths.extend(
                    Some(entry).filter(|it| !it.file_type().is_dir()).map(DirEntry::into_path),
                );
            }
        }
    }
    Ok(paths)
}

/// Whether it is hidden, or what Hadoop and its kin write beside their data. A folder such as
/// `_day=1` is a partition.
fn is_ignored(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.')
        || (name.starts_with('_') && !name.contains('='))
        || name.ends_with(".crc")
        || name.ends_with("_$folder$")
}

fn merge(first: &Schema, second: &Schema) -> Result<SchemaRef> {
    for (has, lacks, which) in [(first, second, "first"), (second, first, "second")] {
        let mut unmatched = has.fields().iter().enumerate().filter(|(at, field)| {
            lacks.fields().get(*at).is_none_or(|other| other.name() != field.name())
        });
        if let Some((_, field)) =
            unmatched.find(|(_, it)| lacks.column_with_name(it.name()).is_none())
        {
            bail!("only the {which} has a column {:?}", field.name());
        }
    }
    let mut fields = Vec::new();
    for (ours, theirs) in first.fields().iter().zip(second.fields()) {
        let (name, a, b) = (ours.name(), ours.data_type(), theirs.data_type());
        ensure!(
            name == theirs.name(),
            "the first has column {name:?} where the second has {:?}",
            theirs.name()
        );
        ensure!(a == b, "column {name:?} is {a} in the first, and {b} in the second");
        fields.push(Field::clone(ours).with_nullable(ours.is_nullable() || theirs.is_nullable()));
    }
    let (a, b) = (first.fields().len(), second.fields().len());
    ensure!(a == b, "the first has {a} columns, and the second {b}");
    Ok(Arc::new(Schema::new_with_metadata(fields, first.metadata().clone())))
}
