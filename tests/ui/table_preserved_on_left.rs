mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>, users: Table<User>) -> Started {
    stream_query! {
        from u in users;
        left join c in clicks on u.name == c.user;
        into Console::new();
    }
    .start()
}

fn main() {}
