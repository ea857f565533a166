fn main() {
    // `.cargo/config.toml` leaves this function out of SQLite, yet VACUUM still calls it for its
    // scratch file. Any function that does nothing can stand in.
    println!("cargo::rustc-link-arg=-Wl,--defsym=sqlite3BtreeSetPagerFlags=sqlite3_threadsafe");
}
