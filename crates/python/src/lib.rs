//! The native part of the Python package `forebay`, whose public classes are in `python/forebay`.
//!
//! Each class here wraps one handle of the library. A call that can wait releases the GIL, and one that
//! runs long checks for Ctrl-C after each batch. It stops by returning the exception, and the library's
//! unfinished writer or sorter frees its memory as it drops.
//!
//! | File | Job |
//! |---|---|
//! | `store`, `table`, `batches`, `filter` | The classes |
//! | `input` | Feeding a Python source's batches to a writer or a sorter |
//! | `table_file`, `python_file` | The form of an exported table, and the file objects that it goes through |
//! | `capsule` | Arrow's PyCapsule interface |
//! | `errors`, `this_process` | Exceptions, and keeping a forked child away from its parent's handles |

mod batches;
mod capsule;
mod errors;
mod filter;
mod input;
mod python_file;
mod store;
mod table;
mod table_file;
mod this_process;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        batches::{Batch, Batches},
        filter::{Filter, ordered_metadata},
        store::Store,
        table::{Scan, Table},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
