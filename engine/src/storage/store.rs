//! The part of storage that a checkpoint needs, which users can implement.

use std::any::Any;

use penstock_core::error::Result;

/// Files that are written once, whole, and never changed. Paths look like `commits/7`.
///
/// Give a query one with `checkpoint_store`, to keep its checkpoint elsewhere than in a folder, or
/// to test it against a store that fails.
///
/// ```
/// use penstock::storage::{MemoryStore, Store};
///
/// let store = MemoryStore::new();
/// assert!(store.put_if_absent("commits/0", &[b"first"])?);
/// assert!(!store.put_if_absent("commits/0", &[b"second"])?);
/// assert_eq!(store.get("commits/0")?.unwrap(), b"first");
/// assert_eq!(store.list("commits")?, ["0"]);
/// # Ok::<(), penstock::Error>(())
/// ```
pub trait Store: Send + Sync + 'static {
    /// Names the checkpoint in messages. Two active queries cannot have the same one.
    fn location(&self) -> String;

    /// Writes the concatenation of `parts`, unless the path exists; says whether it wrote. The file
    /// must appear whole, and be durable when this returns. After an error it may exist or not.
    fn put_if_absent(&self, path: &str, parts: &[&[u8]]) -> Result<bool>;

    /// The file's bytes, or `None` if it does not exist.
    fn get(&self, path: &str) -> Result<Option<Vec<u8>>>;

    /// The names of the files in `folder`, in any order.
    fn list(&self, folder: &str) -> Result<Vec<String>>;

    /// Deletes the file, if it exists.
    fn delete(&self, path: &str) -> Result<()>;

    /// Whether its files outlast the process. If not, no source may delete or move its input.
    fn is_lasting(&self) -> bool {
        true
    }

    /// Keeps other runs out until the result is dropped, where the store can. It tells them that
    /// `holder` has it. Without a lock, a newer run fences an older one at its next commit.
    fn lock(&self, holder: &str) -> Result<Box<dyn Any + Send>> {
        let _ = holder;
        Ok(Box::new(()))
    }
}
