//! The Arrow crates that Forebay is built with. No other module of this crate names them.

pub use arrow_array as array;
pub use arrow_buffer as buffer;
pub use arrow_data as data;
pub(crate) use arrow_ipc as ipc;
pub use arrow_row as row;
pub use arrow_schema as schema;
pub use arrow_select as select;
