//! What the end of a file's name says of its format and its compression.

use std::path::Path;

/// The last extensions of a name such as `orders.csv.gz`, in lower case and without their dots.
pub struct Extensions {
    /// It is empty if the name has none.
    pub format: String,
    pub compression: Option<String>,
}

impl Extensions {
    pub fn of(path: &Path) -> Self {
        let last =
            |path: &Path| path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let extension = last(path);
        if matches!(extension.as_str(), "gz" | "zst" | "zstd" | "bz2" | "xz") {
            Self { format: last(&path.with_extension("")), compression: Some(extension) }
        } else {
            Self { format: extension, compression: None }
        }
    }
}
