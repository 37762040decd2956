//! The turn to change a dataset's partitions, and publishing what its holder has made.

use super::{Contents, Dataset};
use crate::cache::partition::{Partition, Version};
use crate::cache::wait_graph::Holder;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::MutexGuard;

impl Dataset {
    /// Publishes in one step what the holder of the turn has made.
    pub(in crate::cache) fn publish_all(
        &self,
        versions: Vec<(usize, Version)>,
    ) -> Result<Vec<Partition>> {
        let mut contents = self.live()?;
        // The holder's own thread may have written or freed a partition meanwhile, and a thread that
        // it was waiting for may have freed one.
        let is_current = |(index, next): &(usize, Version)| {
            contents.partitions.get(index).map_or(0, |it| *it.lineage().start()) == next.origin
        };
        if !versions.iter().all(is_current) {
            return Err(self.overtaken());
        }
        let is_due = |(index, next): &&(usize, Version)| {
            next.origin == 0 && contents.computing.contains_key(index)
        };
        if let Some((index, _)) = versions.iter().find(is_due) {
            let message = format!(
                "partition {index} of {self} is being computed, which would undo a change. \
                 Wait for it with `get_or_compute` first."
            );
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        let insert = |(index, version)| {
            let (version, replaced) = contents.insert(index, version);
            (Partition { dataset: self.clone(), index, version }, replaced)
        };
        let (partitions, replaced): (_, Vec<_>) = versions.into_iter().map(insert).unzip();
        drop(contents);
        drop(replaced);
        Ok(partitions)
    }

    pub(in crate::cache) fn change_turn(&self) -> Result<ChangeTurn<'_>> {
        let mut contents = self.if_live(self.between_changes()?)?;
        if contents.changer.is_some() {
            return Err(self.nested());
        }
        contents.changer = Some(Holder::current_thread());
        Ok(ChangeTurn(self))
    }

    /// Fails if this thread has the turn.
    pub(crate) fn check_not_changing(&self) -> Result<()> {
        let is_mine =
            self.0.contents.lock().changer.as_ref().is_some_and(Holder::is_current_thread);
        if is_mine { Err(self.nested()) } else { Ok(()) }
    }

    pub(in crate::cache) fn overtaken(&self) -> Error {
        let message = format!(
            "a partition of {self} was freed or written anew from within an edit, while this \
             change of it was under way. Do that before or after the edit."
        );
        Error::new(ErrorKind::InvalidInput, message)
    }

    fn nested(&self) -> Error {
        Error::new(
            ErrorKind::InvalidInput,
            format!("{self} cannot be changed from within an edit of it"),
        )
    }

    /// Locks the contents once no other thread has the turn. Fails if that would never be.
    pub(super) fn between_changes(&self) -> Result<MutexGuard<'_, Contents>> {
        let mut contents = self.0.contents.lock();
        while let Some(changer) = contents.changer.as_ref().filter(|it| !it.is_current_thread()) {
            let _waiting = changer.begin_wait(format_args!("a change of {self}"))?;
            contents = self.0.changed.wait(contents);
        }
        Ok(contents)
    }
}

/// One thread's turn to change partitions. Dropping it wakes the others.
pub(in crate::cache) struct ChangeTurn<'a>(&'a Dataset);

impl Drop for ChangeTurn<'_> {
    fn drop(&mut self) {
        let mut contents = self.0.0.contents.lock();
        contents.changer = None;
        self.0.0.changed.notify_all(&contents);
    }
}
