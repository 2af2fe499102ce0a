//! Input that every sink must deliver alike.

use penstock::prelude::*;
use tempfile::TempDir;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
pub struct Setting {
    pub k: i64,
    pub v: String,
}

/// Three CSV files that set the key 1, to `first`, `second` and `third`.
pub fn three_settings() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (at, value) in ["first", "second", "third"].iter().enumerate() {
        std::fs::write(folder.path().join(format!("{at}.csv")), format!("k,v\n1,{value}\n"))
            .unwrap();
    }
    folder
}

/// It does not read back what it writes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
pub struct Payment {
    #[serde(deserialize_with = "in_cents")]
    pub amount: i64,
    #[serde(rename(deserialize = "w"))]
    pub weight: Option<i64>,
}

fn in_cents<'de, D: serde::Deserializer<'de>>(euros: D) -> Result<i64, D::Error> {
    i64::deserialize(euros).map(|euros| euros * 100)
}

/// A JSON file of one [`Payment`], whose amount is 700 and whose weight is 3.
pub fn one_payment() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("0.json"), "{\"amount\":7,\"w\":3}\n").unwrap();
    folder
}
