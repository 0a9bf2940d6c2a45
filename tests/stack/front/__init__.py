"""One endpoint that answers as Athena, and passes the other services to moto."""
