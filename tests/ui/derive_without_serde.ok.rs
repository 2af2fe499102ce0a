#[derive(Clone, Serialize, Deserialize, Record)]
struct Upload {
    path: String,
}
