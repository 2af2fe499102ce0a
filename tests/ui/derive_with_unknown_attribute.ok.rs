#[derive(Clone, Serialize, Deserialize, Record)]
struct Upload {
    #[serde(rename = "file")]
    path: String,
}

fn query(uploads: Dataset<Upload>) -> Started {
    uploads.write_stream().sink(Files::csv("out")).start()
}
