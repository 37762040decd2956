//! Finds DataFusion's test files, and copies them to a folder that the tests may write in.
//!
//! Cargo has downloaded them as part of the `datafusion-sqllogictest` crate, and `cargo metadata`
//! says where that is.

use anyhow::{Context, ensure};
use datafusion_sqllogictest::read_dir_recursive;
use std::path::{Path, PathBuf};
use std::{fs, process::Command};
use tempfile::TempDir;

/// A copy of the crate's files. The tests name their data, and write their scratch files, relative
/// to the working folder.
pub struct TestFiles(TempDir);

impl TestFiles {
    /// Makes the copy, and makes it the process's working folder.
    pub fn enter() -> anyhow::Result<Self> {
        let source = crate_folder()?;
        let copy = Self(tempfile::tempdir()?);
        for folder in ["test_files", "data"] {
            for file in read_dir_recursive(source.join(folder))? {
                let target = copy.working_folder().join(file.strip_prefix(&source)?);
                fs::create_dir_all(target.parent().context("a file is in a folder")?)?;
                fs::copy(file, target)?;
            }
        }
        std::env::set_current_dir(copy.working_folder())?;
        Ok(copy)
    }

    /// The folder is two levels down, as in DataFusion's repository. Some tests look for data in
    /// `../..`, and must not find the system's temporary folder there.
    fn working_folder(&self) -> PathBuf {
        self.0.path().join("datafusion/sqllogictest")
    }

    /// The full path of the test file `name`.
    pub fn path(&self, name: &Path) -> PathBuf {
        self.working_folder().join("test_files").join(name)
    }

    /// The name of every test file.
    pub fn all(&self) -> anyhow::Result<Vec<PathBuf>> {
        let folder = self.path(Path::new(""));
        let mut names = Vec::new();
        for file in read_dir_recursive(&folder)? {
            if file.extension().is_some_and(|extension| extension == "slt") {
                names.push(file.strip_prefix(&folder)?.to_owned());
            }
        }
        names.sort();
        Ok(names)
    }
}

/// The folder in which cargo has unpacked `datafusion-sqllogictest`.
fn crate_folder() -> anyhow::Result<PathBuf> {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--format-version=1", "--locked", "--filter-platform=host-tuple"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()?;
    ensure!(output.status.success(), "cargo metadata: {}", String::from_utf8_lossy(&output.stderr));
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let package = packages.find(|package| package["name"] == "datafusion-sqllogictest");
    let manifest = package.and_then(|package| package["manifest_path"].as_str());
    let folder = manifest.and_then(|manifest| Path::new(manifest).parent());
    Ok(folder.context("cargo does not list datafusion-sqllogictest")?.to_owned())
}
