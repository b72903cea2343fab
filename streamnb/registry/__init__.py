"""Messages whose schema is in a registry: Avro, Protobuf and framed JSON."""
