mod fixtures;
use fixtures::*;

#[derive(Clone, Serialize, Deserialize, Record)]
struct Upload {
    path: std::path::PathBuf,
}

fn query(uploads: Dataset<Upload>) -> Started {
    uploads.write_stream().sink(Files::csv("out")).start()
}

fn main() {}
