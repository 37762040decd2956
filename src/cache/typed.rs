//! What the typed handles of every format have in common.
//!
//! `Table`, `Pods<T>` and the others are thin wrappers around a `Dataset`, and their partitions
//! around a `Partition`. The format is checked once, when a wrapper is made from an untyped handle,
//! and its methods can rely on it after that.
//!
//! A format implements [`FormatWriter`] for its writer, and calls [`typed_handles`] to get the
//! methods and conversions that are the same for all. That is a macro so that they are inherent
//! methods, which a user can call without importing a trait.

use super::draft::PartitionDraft;
use super::format::DatasetFormat;
use super::partition::Partition;
use crate::error::Result;

/// The writer of any of Forebay's formats, as a rebuild function is given it.
pub trait PartitionWriter: FormatWriter {}

impl<W: FormatWriter> PartitionWriter for W {}

/// How the cache opens and closes a format's writer. The trait is `pub` but not exported, which
/// keeps users from implementing [`PartitionWriter`].
pub trait FormatWriter: Sized + 'static {
    /// Checks that this type writes `format`. The error says in words what it does write.
    fn check(format: &dyn DatasetFormat) -> Result<(), String>;

    /// A writer that fills `draft`, whose dataset must have passed [`check`](Self::check).
    fn open(draft: PartitionDraft) -> Self;

    /// Writes what is still buffered, and publishes the draft.
    fn close(self) -> Result<Partition>;

    /// Opens a writer, lets `write` fill it, and publishes the result unless that fails.
    fn fill(
        draft: PartitionDraft,
        write: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Partition> {
        let mut writer = Self::open(draft);
        write(&mut writer)?;
        writer.close()
    }
}

/// Gives a format's dataset and partition their common methods and conversions. Each is a tuple
/// struct of the untyped handle and, if it is generic, a `PhantomData`.
macro_rules! typed_handles {
    ([$($generics:tt)*] $dataset:ty, $writer:ty, $partition:ty $(, $marker:expr)?) => {
        impl<$($generics)*> $dataset {
            /// Starts writing partition `index`. Nobody sees it until the writer is finished.
            ///
            /// # Errors
            ///
            /// [`Freed`](crate::ErrorKind::Freed) if the dataset has been freed.
            pub fn writer(&self, index: usize) -> $crate::Result<$writer> {
                self.0.draft(index).map($crate::cache::FormatWriter::open)
            }

            /// Starts a partition that replaces none: it takes the index after the highest when
            /// it is finished, so any number of callers can append at once.
            ///
            /// # Errors
            ///
            /// [`Freed`](crate::ErrorKind::Freed) if the dataset has been freed, and
            /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if it has a rebuild function.
            pub fn next_writer(&self) -> $crate::Result<$writer> {
                self.0.next_draft().map($crate::cache::FormatWriter::open)
            }

            /// Looks a partition up, without loading any of it. If the dataset's index has spilled,
            /// this reads that, and can block and fail as [`Chunk::pin`](crate::Chunk::pin) does.
            ///
            /// # Errors
            ///
            /// [`NotFound`](crate::ErrorKind::NotFound) if it is not there, and
            /// [`Freed`](crate::ErrorKind::Freed) if the dataset has been freed.
            pub fn partition(&self, index: usize) -> $crate::Result<$partition> {
                self.0.get(index).map(<$partition>::wrap)
            }

            /// As [`Dataset::partitions`](crate::Dataset::partitions), with their type.
            pub fn partitions(&self) -> Vec<$partition> {
                self.0.partitions().into_iter().map(<$partition>::wrap).collect()
            }

            /// As [`Dataset::try_partitions`](crate::Dataset::try_partitions), with their type.
            ///
            /// # Errors
            ///
            /// Those of [`Dataset::try_partitions`](crate::Dataset::try_partitions).
            pub fn try_partitions(&self) -> $crate::Result<Vec<$partition>> {
                Ok(self.0.try_partitions()?.into_iter().map(<$partition>::wrap).collect())
            }

            /// As [`Dataset::import`](crate::Dataset::import), and gives the partition its type.
            ///
            /// # Errors
            ///
            /// Those of [`Dataset::import`](crate::Dataset::import).
            pub fn import(&self, index: usize, input: impl std::io::Read) -> $crate::Result<$partition> {
                self.0.import(index, input).map(<$partition>::wrap)
            }

            /// Looks a partition up, and if it is missing has `compute` write it.
            ///
            /// Of several callers that miss, one computes and the others block. If it fails or
            /// panics, only that caller is told, nothing is published, and the next one computes.
            /// If a writer finishes the partition meanwhile, that one stands and is returned.
            ///
            /// # Errors
            ///
            /// Those of `compute` and of writing, and [`Freed`](crate::ErrorKind::Freed) if the
            /// dataset has been freed. Where computations need each other's partitions in a cycle,
            /// the call that would close it fails: with
            /// [`Deadlock`](crate::ErrorKind::Deadlock), or on a single thread with
            /// [`InvalidInput`](crate::ErrorKind::InvalidInput).
            pub fn get_or_compute(
                &self,
                index: usize,
                compute: impl FnOnce(&mut $writer) -> $crate::Result<()>,
            ) -> $crate::Result<$partition> {
                let fill = |draft| $crate::cache::FormatWriter::fill(draft, compute);
                self.0.get_or_compute(index, fill).map(<$partition>::wrap)
            }
        }

        impl<$($generics)*> std::fmt::Debug for $writer {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($writer)).finish_non_exhaustive()
            }
        }

        $crate::cache::async_handles!([$($generics)*] $dataset, $writer, $partition);
        typed_handles!(@handle [$($generics)*] $dataset, $crate::Dataset, $writer, |it| it $(, $marker)?);
        typed_handles!(@handle [$($generics)*] $partition, $crate::Partition, $writer, |it| it.dataset() $(, $marker)?);
    };
    // The conversions of one wrapper. The closure-like argument gets from the untyped handle to its
    // dataset.
    (@handle [$($generics:tt)*] $typed:ty, $untyped:ty, $writer:ty, |$it:ident| $owner:expr $(, $marker:expr)?) => {
        impl<$($generics)*> $typed {
            fn wrap(untyped: $untyped) -> Self {
                Self(untyped $(, $marker)?)
            }
        }

        /// Fails with [`ErrorKind::TypeMismatch`](crate::ErrorKind::TypeMismatch) if the data was
        /// written with another format or type.
        impl<$($generics)*> TryFrom<$untyped> for $typed {
            type Error = $crate::Error;

            fn try_from(untyped: $untyped) -> $crate::Result<Self> {
                let $it = &untyped;
                $owner.check_writer::<$writer>()?;
                Ok(Self::wrap(untyped))
            }
        }

        impl<$($generics)*> From<$typed> for $untyped {
            fn from(typed: $typed) -> Self {
                typed.0
            }
        }

        impl<$($generics)*> std::ops::Deref for $typed {
            type Target = $untyped;

            fn deref(&self) -> &$untyped {
                &self.0
            }
        }

        impl<$($generics)*> Clone for $typed {
            fn clone(&self) -> Self {
                Self::wrap(self.0.clone())
            }
        }

        impl<$($generics)*> std::fmt::Debug for $typed {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Debug::fmt(&self.0, f)
            }
        }
    };
}

pub(crate) use typed_handles;

impl super::Dataset {
    /// Fails unless `W` writes this dataset's format.
    pub(crate) fn check_writer<W: FormatWriter>(&self) -> Result<()> {
        W::check(&*self.0.index.format).map_err(|wanted| self.mismatch(&wanted))
    }
}
