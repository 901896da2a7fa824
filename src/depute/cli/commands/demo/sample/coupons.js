// A percent runs from 0 to 100.
export const coupons = { WELCOME: { percent: 5 }, STAFF: { percent: 20 } };
