//! Turns failures into the exceptions of `forebay.errors`.

use arrow_schema::ArrowError;
use forebay::ErrorKind;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;

/// A failure on its way to Python. Unlike an exception of ours, it can be made without the GIL.
pub enum Failure {
    /// The name of a class in `forebay.errors`, and the message.
    Ours(&'static str, String),
    Python(PyErr),
}

pub type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    pub fn invalid_input(message: impl Into<String>) -> Self {
        Self::Ours("InvalidInputError", message.into())
    }

    pub fn freed(message: impl Into<String>) -> Self {
        Self::Ours("FreedError", message.into())
    }

    pub fn corrupt(message: impl Into<String>) -> Self {
        Self::Ours("CorruptError", message.into())
    }

    /// For an error in another library's Arrow stream, of which only the text reaches us.
    pub fn of_source(error: ArrowError) -> Self {
        let message = error.to_string();
        // Python code behind the stream has taken the signal, so we would never see it ourselves.
        if message.contains("KeyboardInterrupt") {
            return Self::Python(PyKeyboardInterrupt::new_err(()));
        }
        Self::Ours("SourceError", format!("could not read the input: {message}"))
    }

    /// For the consumer of one of our Arrow streams.
    pub fn into_arrow(self) -> ArrowError {
        let message = match self {
            Self::Ours(class, message) => format!("{class}: {message}"),
            Self::Python(error) => error.to_string(),
        };
        // It becomes a C string.
        ArrowError::ExternalError(message.replace('\0', "\\0").into())
    }
}

impl From<forebay::Error> for Failure {
    fn from(error: forebay::Error) -> Self {
        let class = match error.kind() {
            ErrorKind::OutOfMemory => "OutOfMemoryError",
            ErrorKind::TooLarge => "TooLargeError",
            ErrorKind::DiskFull => "DiskFullError",
            ErrorKind::Io => "IoError",
            ErrorKind::Corrupt => "CorruptError",
            ErrorKind::InvalidInput => "InvalidInputError",
            ErrorKind::TypeMismatch => "TypeMismatchError",
            ErrorKind::NotFound => "NotFoundError",
            ErrorKind::Freed => "FreedError",
            ErrorKind::Stale | ErrorKind::WrongExecutor | ErrorKind::Restarted => "TicketError",
            _ => "Error",
        };
        Self::Ours(class, error.to_string())
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        let (class, message) = match failure {
            Failure::Ours(class, message) => (class, message),
            Failure::Python(error) => return error,
        };
        Python::attach(|py| {
            let made =
                py.import("forebay.errors").and_then(|it| it.call_method1(class, (message,)));
            made.map_or_else(|error| error, PyErr::from_value)
        })
    }
}
