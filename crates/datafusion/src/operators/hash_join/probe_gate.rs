//! Starts all the partitions of DataFusion's hash join at once, without reading its probe side.
//!
//! A join that has a dynamic filter lets no partition probe until every one has been polled. It would hang if its consumer
//! read them one after another, or had no use for one. So we poll them all ourselves, with a gate before the probe side.
//! The first that reaches the gate shows that the filter is complete.

use crate::streams::{BatchStream, batches};
use futures::{StreamExt, future::poll_fn, stream};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;

/// One task has all the join's streams until the gate opens, and hands them on through a lock. So the flags order nothing.
#[derive(Default)]
pub struct ProbeGate {
    is_reached: AtomicBool,
    is_open: AtomicBool,
}

impl ProbeGate {
    /// Gives `rows` once the gate is open, and calls `on_poll` whenever the join asks for them.
    pub fn before(
        self: &Arc<Self>,
        mut rows: BatchStream,
        on_poll: impl Fn() + Send + 'static,
    ) -> BatchStream {
        let (gate, schema) = (self.clone(), rows.schema());
        let gated = stream::poll_fn(move |context| {
            on_poll();
            if gate.is_open.load(Relaxed) {
                return rows.poll_next_unpin(context);
            }
            // No waker is needed, since whoever takes the stream next begins by polling it.
            gate.is_reached.store(true, Relaxed);
            Poll::Pending
        });
        batches(schema, gated)
    }

    /// Polls the join's `outputs` until one reaches the gate or none needs to, and returns them with nothing lost.
    pub async fn open_after_starting(&self, outputs: Vec<BatchStream>) -> Vec<BatchStream> {
        let mut outputs = Vec::from_iter(outputs.into_iter().map(StreamExt::peekable));
        poll_fn(|context| {
            let polls = outputs.iter_mut().map(|it| Pin::new(it).poll_peek(context).is_pending());
            let waiting = polls.filter(|&is_pending| is_pending).count();
            if waiting == 0 || self.is_reached.load(Relaxed) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
        self.is_open.store(true, Relaxed);
        outputs.into_iter().map(|output| batches(output.get_ref().schema(), output)).collect()
    }
}
