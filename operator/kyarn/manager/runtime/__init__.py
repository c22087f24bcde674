"""Controller infrastructure with no YARN rules: work queue, leader election, reflector, rate limiter."""
