mod fixtures;
use fixtures::*;

fn query(clicks: Marked<Click>, users: Table<User>) -> Started {
    stream_query! {
        from c in clicks;
        join u in users on c.user == u.name within 0s..=1h;
        into Console::new();
    }
    .start()
}

fn main() {}
