//! Export and import through async writers and readers.
//!
//! The blocking export or import runs on a thread of its own, with a [`RemoteIo`] for its stream. That
//! sends each read or write to the future as a request, wakes it, and blocks until the reply. The
//! future makes the request of the caller's writer or reader, which so never leaves its task.
//!
//! Dropping the future closes both channels. The thread's next request then fails, which ends it.

use crate::cache::{Dataset, Partition};
use crate::error::Result;
use crate::pool::Offloader;
use crate::sync::{Mutex, drop_unlocked, wake_all};
use futures_io::{AsyncRead, AsyncWrite};
use std::future::poll_fn;
use std::io::{self, BufWriter, Read, Write};
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Waker, ready};

/// The most bytes in one request. They are a copy, outside the budget.
const MAX_REQUEST_BYTES: usize = 128 << 10;

impl Partition {
    /// As [`export`](Self::export), to an async writer. It takes a thread for as long as it lasts,
    /// even in a store that has none. Dropping the future ends it, wherever in the stream it is.
    ///
    /// # Errors
    ///
    /// As [`export`](Self::export).
    pub async fn export_async(&self, mut out: impl AsyncWrite + Unpin) -> Result<u64> {
        let partition = self.clone();
        let export = move |io| partition.export(BufWriter::with_capacity(MAX_REQUEST_BYTES, io));
        let serve = move |request: &mut Request, context: &mut Context<'_>| match request {
            Request::Transfer(bytes) => Pin::new(&mut out).poll_write(context, bytes),
            Request::Flush => Pin::new(&mut out).poll_flush(context).map_ok(|()| 0),
        };
        run_with_remote_io(self.dataset().account().offloader(), export, serve).await
    }
}

impl Dataset {
    /// As [`import`](Self::import), from an async reader. It takes a thread for as long as it lasts,
    /// even in a store that has none. If the future is dropped before the stream's last byte has been
    /// read, nothing is published.
    ///
    /// # Errors
    ///
    /// As [`import`](Self::import).
    pub async fn import_async(
        &self,
        index: usize,
        mut input: impl AsyncRead + Unpin,
    ) -> Result<Partition> {
        let dataset = self.clone();
        let import = move |io| dataset.import(index, io);
        let serve = move |request: &mut Request, context: &mut Context<'_>| match request {
            Request::Transfer(bytes) => Pin::new(&mut input).poll_read(context, bytes),
            Request::Flush => Poll::Ready(Ok(0)),
        };
        run_with_remote_io(self.account().offloader(), import, serve).await
    }
}

enum Request {
    /// The bytes to write, or a buffer to read into.
    Transfer(Vec<u8>),
    Flush,
}

/// The request as it has been served, and how many bytes it has moved.
type Reply = io::Result<(Request, usize)>;

/// Runs `body` on a thread, and has `serve` make its reads or writes in this task.
async fn run_with_remote_io<T: Send + 'static>(
    offloader: Offloader,
    body: impl FnOnce(RemoteIo) -> Result<T> + Send + 'static,
    mut serve: impl FnMut(&mut Request, &mut Context<'_>) -> Poll<io::Result<usize>>,
) -> Result<T> {
    let (request_sender, requests) = mpsc::channel();
    let (replies, reply_receiver) = mpsc::channel();
    let waker = Arc::new(Mutex::new(None));
    let io = RemoteIo { requests: request_sender, replies: reply_receiver, waker: waker.clone() };
    let mut call = offloader.start_on_own_thread(move || body(io))?;
    let mut current = None;
    poll_fn(move |context| {
        // The waker is set before we look for a request, and taken after one is sent.
        let new_waker = context.waker().clone();
        drop_unlocked(waker.lock().replace(new_waker));
        if current.is_none() {
            current = requests.try_recv().ok();
        }
        if let Some(request) = &mut current {
            let moved = ready!(serve(request, context));
            let request = current.take().expect("it has just been served");
            // The thread is waiting for this, unless it has panicked, which the call will tell us.
            _ = replies.send(moved.map(|bytes| (request, bytes)));
        }
        Pin::new(&mut call).poll(context)
    })
    .await
}

/// A blocking reader or writer, whose work a future does.
struct RemoteIo {
    requests: mpsc::Sender<Request>,
    replies: mpsc::Receiver<Reply>,
    waker: Arc<Mutex<Option<Waker>>>,
}

impl RemoteIo {
    fn ask(&self, request: Request) -> Reply {
        let dropped = || io::Error::new(io::ErrorKind::BrokenPipe, "its future was dropped");
        self.requests.send(request).map_err(|_| dropped())?;
        wake_all(self.waker.lock().take());
        self.replies.recv().map_err(|_| dropped())?
    }
}

impl Write for RemoteIo {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = bytes[..bytes.len().min(MAX_REQUEST_BYTES)].to_vec();
        self.ask(Request::Transfer(bytes)).map(|(_, written)| written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.ask(Request::Flush).map(drop)
    }
}

impl Read for RemoteIo {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let empty = vec![0; buffer.len().min(MAX_REQUEST_BYTES)];
        let (Request::Transfer(filled), read) = self.ask(Request::Transfer(empty))? else {
            unreachable!("a reply carries its own request");
        };
        buffer[..read].copy_from_slice(&filled[..read]);
        Ok(read)
    }
}
