//! Forebay's errors as DataFusion's.

use datafusion::error::DataFusionError;
use forebay::Error;

/// An answer to an operator that asked for memory. It may spill and ask again.
pub fn refusal(error: Error) -> DataFusionError {
    if error.kind().is_exhaustion() {
        DataFusionError::ResourcesExhausted(error.to_string())
    } else {
        DataFusionError::External(Box::new(error))
    }
}

/// An error that ends the query. Operators take a bare `ResourcesExhausted` for their cue to
/// spill, and `io::Error` hides the outermost error that it wraps, so this one has a context.
pub fn failure(error: Error) -> DataFusionError {
    refusal(error).context("Forebay")
}
