CREATE TABLE orders (id INTEGER PRIMARY KEY, item TEXT, total REAL, status TEXT);
INSERT INTO orders VALUES
    (1, 'kettle', 49.0, 'delivered'),
    (2, 'desk', 320.0, 'refund requested'),
    (3, 'lamp', 35.5, 'refund requested');
