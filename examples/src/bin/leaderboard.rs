//! Keeps the three best players of each league, and the number of players in each tier, while scores
//! come in and are corrected. A service could answer requests from the two views at any time.

use penstock::prelude::*;

#[derive(Clone, Serialize, Deserialize, Record)]
struct Score {
    game: u32,
    league: String,
    player: String,
    /// `None` if the game has been annulled.
    points: Option<i64>,
}

#[derive(Clone, Serialize, Deserialize, Record)]
struct Leader {
    league: String,
    rank: i64,
    player: String,
    total: i64,
}

fn score(game: u32, player: &str, points: Option<i64>) -> Score {
    Score { game, league: "north".into(), player: player.into(), points }
}

fn main() -> penstock::Result<()> {
    let (session, feed) = (Session::new()?, MemoryStream::new());
    let totals = stream_query! {
        from s in session.read_stream().source(feed.clone()).load::<Score>()?;
        // A game's later score replaces its earlier one.
        latest by s.game delete if s.points.is_none();
        group by s.league, s.player;
        aggregate total = sum(s.points.unwrap_or(0));
    };
    let players_by_tier = stream_query! {
        from t in totals.clone();
        group by tier = t.total / 100;
        aggregate players = count();
        select (tier, players);
    };
    let leaders = View::new(|leader: &Leader| (leader.league.clone(), leader.rank));
    let tiers = View::new(|(tier, _): &(i64, i64)| *tier);
    let query = stream_query! {
        from t in totals;
        top 3 by t.total desc, t.player per t.league as rank;
        select Leader { league: t.league, rank, player: t.player, total: t.total };
        into leaders.clone();
        mode Changes;
    }
    .also(players_by_tier, Changes, tiers.clone())
    .start()?;

    let first = [("ada", 120), ("bo", 90), ("cy", 150), ("di", 40), ("bo", 70)];
    let first = (1..).zip(first).map(|(game, (player, points))| score(game, player, Some(points)));
    let corrections = vec![score(3, "cy", None), score(5, "bo", Some(7))];
    for (news, scores) in [("five games", first.collect()), ("two corrections", corrections)] {
        feed.add(scores);
        query.process_all_available()?;
        println!("After {news}:");
        for leader in (1..=3).filter_map(|rank| leaders.get(&("north".to_owned(), rank))) {
            println!("  {}. {} has {}", leader.rank, leader.player, leader.total);
        }
        println!("  players with 100 to 199: {}", tiers.get(&1).map_or(0, |(_, players)| players));
    }
    query.stop()
}
