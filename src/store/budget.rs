//! Settles a new store's budget, and which limits beyond it the store must watch.
//!
//! | Stated | The budget | Watched |
//! |---|---|---|
//! | A budget | That | Nothing |
//! | A budget and a process limit | That | The process |
//! | Neither | 60% of the container | The container |
//! | A process limit | 60% of the container, or what fits the process limit if that is less | Both |

use crate::error::{Error, ErrorKind, Result, size};
use crate::memory::{Container, Gauge, ProcessGauge};
use crate::pool::process_margin;
use std::path::Path;

/// The smallest budget of a store: 4 MiB.
pub const MIN_MEMORY: usize = 4 << 20;

/// The default budget, in tenths of the container's memory.
const DEFAULT_BUDGET_TENTHS: usize = 6;

/// What the user has stated.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct MemorySettings {
    pub budget: Option<usize>,
    pub process_limit: Option<usize>,
    pub floor: Option<usize>,
}

impl MemorySettings {
    /// The budget, and a gauge for each limit to watch. `root` is `/`, except in tests.
    pub fn settle(self, root: &Path) -> Result<(usize, Vec<Box<dyn Gauge>>)> {
        let mut gauges = Vec::<Box<dyn Gauge>>::new();
        let mut default_budget = None;
        if let Some(limit) = self.process_limit {
            check_minimum("process limit", limit, MIN_MEMORY + process_margin(0))?;
            let gauge = ProcessGauge { limit };
            if gauge.read().is_none() {
                let message = "the system does not say how large the process is, so a process \
                               limit cannot be kept";
                return Err(Error::new(ErrorKind::InvalidInput, message));
            }
            gauges.push(Box::new(gauge));
            default_budget = Some(limit - process_margin(limit));
        }
        if self.budget.is_none()
            && let Some(container) = Container::find(root)
                .map_err(|cause| Error::io("read the container's memory limit", cause))?
        {
            let share = container.limit / 10 * DEFAULT_BUDGET_TENTHS;
            default_budget = Some(default_budget.map_or(share, |fitting| share.min(fitting)));
            gauges.extend(container.gauges);
        }

        let budget = self.budget.or(default_budget).ok_or_else(|| {
            let message = "the system does not say how much memory it has, so set a budget";
            Error::new(ErrorKind::InvalidInput, message)
        })?;
        check_minimum("memory budget", budget, MIN_MEMORY)?;
        check_minimum("memory floor", self.floor.unwrap_or(MIN_MEMORY), MIN_MEMORY)?;
        Ok((budget.min(isize::MAX as usize), gauges))
    }
}

fn check_minimum(setting: &str, bytes: usize, minimum: usize) -> Result<()> {
    if bytes >= minimum {
        return Ok(());
    }
    let message =
        format!("a {setting} of {} is under the minimum of {}", size(bytes), size(minimum));
    Err(Error::new(ErrorKind::InvalidInput, message))
}
