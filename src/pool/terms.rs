//! The part of a request for memory that depends on the job that makes it.

use super::headroom::Purpose;

/// Which refusals the store's owner hears of, through its hook and its events.
///
/// A refusal is worth reporting only if it becomes the user's error. A caller that has another way
/// to go on says so here. The variants are ordered from the loudest to the quietest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reporting {
    #[default]
    Always,
    /// For a caller that answers a full disk by trying a smaller step.
    UnlessDiskFull,
    Never,
}

/// How all the requests of one job are treated. An `Account` handle carries them, so they reach
/// every charge that is made through that handle, and no other.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Terms {
    reporting: Reporting,
    is_reclaiming: bool,
}

impl Terms {
    /// These terms, and at least as quiet as `reporting`.
    pub fn reporting(self, reporting: Reporting) -> Self {
        Self { reporting: self.reporting.max(reporting), ..self }
    }

    /// These terms, for work that gives space back in the end, and so may use the disk's headroom.
    pub fn for_reclaiming(self) -> Self {
        Self { is_reclaiming: true, ..self }
    }

    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        let purpose = if self.is_reclaiming { Purpose::Reclaim } else { Purpose::Ordinary };
        let tolerates = self.reporting == Reporting::UnlessDiskFull;
        super::refusal::TOLERATES_FULL_DISK.set(tolerates);
        let outcome = purpose.run(|| match self.reporting {
            Reporting::Never => super::tentatively(work),
            _ => work(),
        });
        super::refusal::TOLERATES_FULL_DISK.set(false);
        outcome
    }
}
