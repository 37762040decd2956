//! The pool: every chunk of a store, and the one way to get memory.
//!
//! A *chunk* is immutable bytes outside the heap. While nobody has it pinned, any thread that needs
//! memory may write it to disk and evict it, and the next pin loads it again.
//!
//! **What is locked.** One mutex covers the ledger, the free pages and the list of resident chunks
//! (`shared`). So making a chunk, sealing it and freeing it take one lock each, and a miss takes one
//! before its read and one after. Pinning a resident chunk takes none (`state`, `pin`). No I/O and no
//! caller's code runs under the lock: releasing it wakes tasks and returns idle pages (`guard`).
//!
//! **Who waits.** A thread that needs a chunk which another is writing or loading waits on the
//! pool's condition variable. A request for memory that eviction cannot serve waits in the ledger.
//!
//! | Files | Subject |
//! |---|---|
//! | `request`, `acquire`, `refusal`, `deadline`, `timer` | Getting memory, waiting for it, and being refused |
//! | `steps`, `gate`, `paused` | How scans and writers take turns |
//! | `idle_holders` | Answering a revocation for a buffer that is between two calls |
//! | `account`, `charge` | Handles on the ledger's nodes, and on bytes of heap |
//! | `working` | Pages for a buffer's working memory, which it has charged itself |
//! | `builder`, `chunk`, `pin`, `record`, `state`, `frame` | One chunk's life |
//! | `residents`, `policy`, `evict`, `write`, `pin_watch` | Which chunks leave memory, and how |
//! | `load`, `fetch` | How they come back |
//! | `spilled_list` | Spilled chunks whose records have spilled too |
//! | `index_nodes`, `index_page` | The same for datasets, whose indexes are trees |
//! | `headroom` | The room that new data must leave for reading and for deleting |
//! | `process_limit` | Yielding to the rest of the process, or of its container |
//! | `jobs`, `workers`, `in_flight` | The store's threads, and waiting for their work |
//! | `calls`, `call_threads` | Blocking calls that are made for futures |
//! | `wait_graph` | Finding a deadlock among computations, changes and those calls |

mod account;
mod acquire;
mod builder;
mod call_threads;
mod calls;
mod charge;
mod chunk;
mod counters;
mod deadline;
mod evict;
mod fetch;
mod forgetters;
mod frame;
mod gate;
mod guard;
mod headroom;
mod idle_holders;
mod in_flight;
mod index_nodes;
mod index_page;
mod jobs;
mod load;
mod paused;
mod pin;
mod pin_watch;
mod policy;
mod process_limit;
mod record;
#[cfg(test)]
mod recount;
mod refusal;
mod request;
mod residents;
mod shared;
mod sizing;
mod spilled_list;
mod state;
mod steps;
#[cfg(test)]
mod tests;
mod timer;
pub(crate) mod wait_graph;
mod workers;
mod working;
mod write;

pub(crate) use account::{AccountInner, DropKey, Dropper, EvictionAction};
pub(crate) use acquire::Acquire;
pub use builder::ChunkBuilder;
pub(crate) use call_threads::Lane;
pub(crate) use calls::{Call, Offloader, check_may_block};
pub(crate) use charge::Charge;
pub use chunk::Chunk;
pub(crate) use counters::{ActiveWriter, StoreLoans};
pub(crate) use fetch::{Fetch, ReadAheadWindow};
pub(crate) use forgetters::{Forgetter, ForgetterListing};
pub(crate) use guard::PoolGuard;
pub(crate) use headroom::HeadroomClaim;
pub(crate) use idle_holders::{AnswerStage, IdleHolder, IdleListing};
pub(crate) use index_nodes::{IndexListing, PageableNode};
pub(crate) use index_page::{IndexPage, IndexPageReader, IndexPageWriter};
pub(crate) use jobs::JobQueue;
pub(crate) use paused::Loss;
pub use pin::Pin;
pub(crate) use process_limit::process_margin;
pub(crate) use record::RECORD_BYTES;
pub(crate) use request::{Reporting, Request, Terms, Urgency};
pub(crate) use shared::Pool;
pub(crate) use sizing::Sizing;
pub(crate) use spilled_list::{SpilledList, SpilledListReader, TaggedChunk};
pub(crate) use steps::{Attempt, Pausable, Stepper};
pub(crate) use working::{HeapUse, PageAllocator, PageBuffer, PageSource};
