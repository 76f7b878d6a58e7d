monitors:
  orders:
    source: "kafka://${BROKER}/${TOPIC}"
    start: earliest
    id: order_id
    learn: 30000rows
    hop: 500rows
    false_alarm_every: 10000000rows
    show_records: true
