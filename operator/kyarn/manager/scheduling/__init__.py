"""From asks to scheduler demands and slots, and admission to queues."""
