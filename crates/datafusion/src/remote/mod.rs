//! The cache of remote files, which needs no declaration.
//!
//! It has two levels in one [`RangeCache`](forebay_objects::RangeCache): the bytes that any reader has fetched, and
//! columns of Parquet files in our encoding. Both are filed under a file's version.
//!
//! | Files | Job |
//! |---|---|
//! | `setting` | Which cache a session has |
//! | `scope` | The one version of each file that a query reads, and how a store learns which query calls it |
//! | `store` | What a session's object stores do in each scope |
//! | `planning` | Learning a query's versions in one round trip, and keeping DataFusion's listings in step |
//! | `sampling` | Better estimates for filters whose columns are cached |
//! | `rule`, `exec`, `reader` | The node that replaces a scan, and which rows it takes from which level |
//! | `version_check` | That a scan reads the version that it was planned for |
//! | `file_request`, `columns` | A scan in terms of one file; that file's columns in the cache |

mod columns;
mod exec;
mod file_request;
mod planning;
mod reader;
mod rule;
mod sampling;
mod scope;
mod setting;
mod store;
mod version_check;

pub use exec::RemoteScanExec;
pub use planning::{RemotePlanner, forget_listings, listing_urls, plan_with_versions};
pub use rule::{cache_remote_scans, remote_scan_of};
pub use sampling::SampledFilters;
pub use scope::{FilesOfRun, QueryFiles, Scope, VERSIONS_AT_ONCE};
pub use setting::RemoteCache;
pub use store::RemoteStore;
