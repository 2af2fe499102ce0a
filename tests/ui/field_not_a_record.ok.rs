#[derive(Clone, Serialize, Deserialize, Record)]
struct Upload {
    #[record(with = String)]
    path: std::path::PathBuf,
}

fn query(uploads: Dataset<Upload>) -> Started {
    uploads.write_stream().sink(Files::csv("out")).start()
}
