//! Converts Forebay's errors to DataFusion's.
//!
//! DataFusion's operators take a bare `ResourcesExhausted` as their cue to spill and ask again. So
//! there are two conversions: [`refusal`] where that is wanted, and [`failure`] where the query
//! must end. Either way, `find_root` gives `ResourcesExhausted` if memory or disk ran out.

use datafusion::error::DataFusionError;
use forebay::Error;

/// Converts the answer to an operator that asked for memory, which may then spill and ask again.
pub fn refusal(error: Error) -> DataFusionError {
    if error.kind().is_exhaustion() {
        DataFusionError::ResourcesExhausted(error.to_string())
    } else {
        DataFusionError::External(Box::new(error))
    }
}

/// Converts an error that must end the query.
///
/// The added context keeps operators from taking it for a refusal. It also keeps the cause visible
/// through an `io::Error`, whose `source` skips the outermost error that it wraps.
pub fn failure(error: Error) -> DataFusionError {
    refusal(error).context("Forebay")
}
