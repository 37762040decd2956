//! How an operator's result reaches the code that built its dataflow.

use crate::stranded;
use forebay::{Error, Result};
use std::sync::mpsc::{Receiver, SendError, Sender, TryRecvError, channel};
use timely::worker::Worker;

/// The result that an operator will have on this worker.
///
/// An operator that fails after this is dropped panics with its error.
#[derive(Debug)]
#[must_use = "the operator may fail"]
pub struct Outcome<R> {
    result: Receiver<Result<R>>,
    /// The index of the operator's dataflow.
    dataflow: usize,
}

/// The operator's end of an [`Outcome`].
pub(crate) struct Report<R>(Sender<Result<R>>);

impl<R> Outcome<R> {
    pub(crate) fn new(dataflow: usize) -> (Report<R>, Self) {
        let (sender, result) = channel();
        (Report(sender), Self { result, dataflow })
    }

    /// Steps `worker`, parking when it is idle, until the operator has finished or failed.
    ///
    /// The operator's input must be able to end meanwhile, so close input handles beforehand.
    ///
    /// # Errors
    ///
    /// Fails as the operator does, or if its dataflow is dropped first. If a [`replay`](crate::replay)
    /// in that dataflow fails, this gives its error and drops the dataflow, which could never finish.
    pub fn wait(self, worker: &mut Worker) -> Result<R> {
        let result = loop {
            match self.result.try_recv() {
                Ok(result) => break result,
                Err(TryRecvError::Empty) => match stranded::cause(self.dataflow) {
                    Some(error) => break Err(error),
                    None => _ = worker.step_or_park(None),
                },
                Err(TryRecvError::Disconnected) => {
                    break Err(Error::external("the dataflow was dropped before its stream ended"));
                }
            }
        };
        if result.is_err() && stranded::cause(self.dataflow).is_some() {
            worker.drop_dataflow(self.dataflow);
        }
        result
    }
}

impl<R> Report<R> {
    pub fn send(&self, result: Result<R>) {
        if let Err(SendError(Err(error))) = self.0.send(result) {
            panic!("an operator failed, and its outcome had been dropped: {error}");
        }
    }
}
