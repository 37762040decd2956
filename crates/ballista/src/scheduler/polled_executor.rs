//! What the poll loop knows of one executor, and how it decides that the executor is lost.
//!
//! A [`PolledExecutor`] keeps the connection and the latest response. From that response it works
//! out what the executor should free, and whether the executor still has its part of a fill. Only
//! the poll loop uses it, so it has no lock.

use super::ballista::BallistaHandle;
use super::caches::{CompletedFill, FillPart};
use crate::control::{ControlClient, PollRequest, PollResponse, control_client};
use ballista_core::serde::scheduler::ExecutorMetadata;
use datafusion::error::Result;
use forebay::Executor;
use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

/// How long one poll may take. A round waits for all its polls, so this is the longest that a
/// frozen executor can hold a round up.
const POLL_TIMEOUT: Duration = Duration::from_secs(2);

/// An executor that has registered with Ballista. It may not have answered a poll yet.
pub struct PolledExecutor {
    /// How many partitions it can run at once.
    pub vcores: usize,
    client: ControlClient,
    /// Its latest response, which may be from an earlier round.
    pub last_response: Option<PollResponse>,
    /// Whether `last_response` is the answer to the latest poll.
    answered_last_poll: bool,
    /// When it last answered or, until it has, when the poll loop learnt of it.
    last_heard: Instant,
}

impl PolledExecutor {
    pub fn new(metadata: &ExecutorMetadata, ballista: &BallistaHandle) -> Result<Self> {
        let (settings, hook) = ballista.connection_settings();
        let scheme = if settings.use_tls { "https" } else { "http" };
        let url = format!("{scheme}://{}:{}", metadata.host, metadata.port);
        Ok(Self {
            vcores: metadata.specification.vcores as usize,
            client: control_client(url, &settings, hook)?,
            last_response: None,
            answered_last_poll: false,
            last_heard: Instant::now(),
        })
    }

    /// The identity of its store, by which tickets name it. This is unknown until it has answered.
    pub fn identity(&self) -> Option<&Executor> {
        Some(&self.last_response.as_ref()?.report.executor)
    }

    /// The fills of which it held a part when it last answered.
    pub fn fill_names(&self) -> impl Iterator<Item = &String> {
        self.last_response.iter().flat_map(|response| response.fills.keys())
    }

    /// Works out [`PollRequest::keep`]: for each fill of which this executor holds too much, the
    /// partitions that stay.
    ///
    /// `needed` has the names of all fills that are in use, and `published` has those of them that
    /// are a cache's contents.
    pub fn partitions_to_keep(
        &self,
        needed: &HashSet<String>,
        published: &HashMap<&str, &CompletedFill>,
    ) -> HashMap<String, Vec<u64>> {
        let mut keep = HashMap::new();
        let Some(response) = &self.last_response else { return keep };
        for (name, held) in &response.fills {
            let kept: &[u64] = match published.get(name.as_str()) {
                // Only what the fill's tickets name stays. The rest is from failed attempts.
                Some(fill) => match fill.parts.get(&response.report.executor) {
                    Some(part) => &part.partitions,
                    None => &[],
                },
                // The fill is under way, or a query still reads it. Leave all of it alone.
                None if needed.contains(name) => continue,
                None => &[],
            };
            if kept.is_empty() || held.partitions > kept.len() {
                keep.insert(name.clone(), kept.to_vec());
            }
        }
        keep
    }

    /// Returns `false` if the answer to the latest poll shows that `part` of a fill is missing.
    ///
    /// The fill must have been published before that poll was sent. An older response may date from
    /// before the part was written, so an executor that did not answer is taken to have it.
    pub fn may_hold(&self, fill_name: &str, part: &FillPart) -> bool {
        if !self.answered_last_poll {
            return true;
        }
        let held = self.last_response.as_ref().and_then(|response| response.fills.get(fill_name));
        held.is_some_and(|held| {
            held.dataset == part.dataset && held.partitions >= part.partitions.len()
        })
    }

    /// Sends `request`, and keeps the response. Returns the reason if the executor is lost: it has
    /// restarted, it has stopped taking connections, or it has been silent for `max_silence`.
    pub async fn poll(
        &mut self,
        request: PollRequest,
        max_silence: Duration,
    ) -> Result<(), String> {
        self.answered_last_poll = false;
        // A connection can break while its executor lives. Asking again makes a new connection, so
        // a second failure is the executor's.
        let ask_twice = async {
            match self.client.ask::<Option<PollResponse>>(&request).await {
                Err(_) => self.client.ask(&request).await,
                answer => answer,
            }
        };
        let why_silent = match tokio::time::timeout(POLL_TIMEOUT, ask_twice).await {
            Ok(Ok(Some(response)))
                if self.identity().is_none_or(|known| *known == response.report.executor) =>
            {
                self.last_response = Some(response);
                self.answered_last_poll = true;
                self.last_heard = Instant::now();
                return Ok(());
            }
            // What answers on its port has another id, or the same id and a new store.
            Ok(Ok(_)) => return Err("it has restarted".into()),
            Ok(Err(error)) if self.last_response.is_some() => return Err(error.strip_backtrace()),
            // An executor registers before it listens, so one that has never answered gets time.
            Ok(Err(error)) => error.strip_backtrace(),
            Err(_) => format!("it has not answered for {max_silence:?}"),
        };
        if self.last_heard.elapsed() > max_silence { Err(why_silent) } else { Ok(()) }
    }
}
