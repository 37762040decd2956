//! How an operator's result reaches the code that built its dataflow.
//!
//! The operator keeps an [`OutcomeSender`], and its builder gets the [`Outcome`]: the two ends of a
//! channel. Operators run only while their worker steps, on that worker's thread. So waiting cannot
//! block on the channel. It steps the worker, and checks the channel between steps. An idle worker
//! parks, and timely wakes it when another worker sends it data or progress.

use crate::failed_dataflows;
use forebay::{Error, Result};
use std::sync::mpsc::{Receiver, SendError, Sender, TryRecvError, channel};
use timely::dataflow::Scope;
use timely::progress::Timestamp;
use timely::worker::Worker;

/// The result that an operator will have on this worker.
///
/// If this is dropped and the operator then fails, the worker panics with the error.
#[derive(Debug)]
#[must_use = "the operator may fail"]
pub struct Outcome<R> {
    result: Receiver<Result<R>>,
    /// The index of the operator's dataflow.
    dataflow: usize,
}

/// The operator's end of an [`Outcome`].
pub(crate) struct OutcomeSender<R>(Sender<Result<R>>);

impl<R> Outcome<R> {
    pub(crate) fn new(dataflow: usize) -> (OutcomeSender<R>, Self) {
        let (sender, result) = channel();
        (OutcomeSender(sender), Self { result, dataflow })
    }

    /// Steps `worker`, parking when it is idle, until the operator has finished or failed.
    ///
    /// The operator's input must be able to end meanwhile, so close input handles beforehand.
    ///
    /// # Errors
    ///
    /// - The operator's own error: see [`Cache::cache`](crate::Cache::cache) and
    ///   [`replay`](crate::replay).
    /// - The error of any replay that has failed in the same dataflow. That dataflow could never
    ///   finish, so this call also drops it.
    /// - [`ErrorKind::External`](forebay::ErrorKind::External), if the dataflow is dropped before
    ///   the operator has finished.
    pub fn wait(self, worker: &mut Worker) -> Result<R> {
        let result = loop {
            match self.result.try_recv() {
                Ok(result) => break result,
                // No result yet. If a replay has failed, none may ever come.
                Err(TryRecvError::Empty) => match failed_dataflows::cause(self.dataflow) {
                    Some(error) => break Err(error),
                    None => _ = worker.step_or_park(None),
                },
                Err(TryRecvError::Disconnected) => {
                    break Err(Error::external("the dataflow was dropped before its stream ended"));
                }
            }
        };
        // A worker does not exit until its dataflows have finished, and a failed one never would.
        if result.is_err() && failed_dataflows::cause(self.dataflow).is_some() {
            worker.drop_dataflow(self.dataflow);
        }
        result
    }
}

impl<R> OutcomeSender<R> {
    /// Delivers the operator's result. Panics if that is an error and the outcome has been dropped,
    /// since the failure would otherwise go unnoticed.
    pub fn send(&self, result: Result<R>) {
        if let Err(SendError(Err(error))) = self.0.send(result) {
            panic!("an operator failed, and its outcome had been dropped: {error}");
        }
    }
}

/// Returns the index of the dataflow that `scope` is part of, which is the start of its address.
pub(crate) fn dataflow_index<T: Timestamp>(scope: &Scope<'_, T>) -> usize {
    scope.addr()[0]
}
