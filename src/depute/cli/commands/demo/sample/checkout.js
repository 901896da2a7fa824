import { discounted } from "./prices.js";

export function total(cart, coupon) {
  const cents = cart.reduce((sum, line) => sum + line.cents * line.quantity, 0);
  return coupon ? discounted(cents, coupon.percent) : cents;
}
