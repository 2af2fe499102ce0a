mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>, users: Table<User>) -> Started {
    stream_query! {
        from c in clicks;
        join u in users on c.score == u.quota;
        into Console::new();
    }
    .start()
}

fn main() {}
