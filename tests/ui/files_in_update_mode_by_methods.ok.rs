fn query(clicks: Dataset<Click>) -> Started {
    clicks.write_stream().output_mode(Append).sink(Files::csv("out")).start()
}
