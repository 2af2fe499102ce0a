//! A store in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::error::Result;

use super::store::Store;

/// A store in memory, for tests. Its clones share its files, so a query can restart from one.
#[derive(Clone, Default)]
pub struct MemoryStore(Arc<Mutex<BTreeMap<String, Vec<u8>>>>);

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }
}

impl Store for MemoryStore {
    fn location(&self) -> String {
        format!("memory@{:p}", Arc::as_ptr(&self.0))
    }

    fn is_lasting(&self) -> bool {
        false
    }

    fn put_if_absent(&self, path: &str, parts: &[&[u8]]) -> Result<bool> {
        let mut files = self.0.lock();
        Ok(!files.contains_key(path) && files.insert(path.to_owned(), parts.concat()).is_none())
    }

    fn get(&self, path: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.0.lock().get(path).cloned())
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        let name = |path: &String| Some(path.strip_prefix(folder)?.strip_prefix('/')?.to_owned());
        Ok(self.0.lock().keys().filter_map(name).collect())
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.0.lock().remove(path);
        Ok(())
    }
}

impl std::fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.0.lock().keys()).finish()
    }
}
