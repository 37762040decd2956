//! The crate's error type.
//!
//! The `forebay` crate converts it to its own error, keeping the message and the kind of the same
//! name, so the messages here are written for Forebay's users.

use std::fmt;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for a program to match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Stored bytes do not follow the format, or do not suit their type or row count.
    Corrupt,
    /// An argument makes no sense, such as a range of rows that ends beyond its column.
    InvalidInput,
    /// Values do not fit in one array of their type, or in memory.
    TooLarge,
    /// An array has another type than its column.
    TypeMismatch,
}

/// An error with a [kind](Error::kind) to match on and a message that names the cause.
// Boxed, so that the many `Result`s in the decoders stay small.
#[derive(Debug)]
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: message.into() }))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}
